/** Pan and zoom whichever SVG is on the stage, by mouse, wheel or two fingers. */
class Viewport {
  constructor(stage) {
    this.stage = stage;
    this.pointers = new Map();
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), event);
    }, { passive: false });
    stage.addEventListener("pointerdown", (event) => {
      this.pointers.set(event.pointerId, event);
      this.dragged = 0;
    });
    addEventListener("pointermove", (event) => this.drag(event));
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.pointers.delete(event.pointerId));
    }
    new ResizeObserver(() => (this.fitted ? this.fit() : this.update())).observe(stage);
  }

  hold(svg) {
    const { width, height } = svg.viewBox.baseVal;
    this.svg = svg;
    this.size = { width, height };
    svg.removeAttribute("style");
    this.stage.replaceChildren(svg);
  }

  /** The state is the point of the picture at the stage's centre, and pixels per unit. */
  update() {
    const width = this.stage.clientWidth / this.scale;
    const height = this.stage.clientHeight / this.scale;
    this.svg.setAttribute("viewBox", [this.x - width / 2, this.y - height / 2, width, height].join(" "));
  }

  fit() {
    const { width, height } = this.size;
    this.x = width / 2;
    this.y = height / 2;
    this.scale = Math.min(this.stage.clientWidth / width, this.stage.clientHeight / height, 2) || 1;
    this.smallest = this.scale / 2;
    this.fitted = true;
    this.update();
  }

  pan(dx, dy) {
    this.x -= dx / this.scale;
    this.y -= dy / this.scale;
    this.fitted = false;
    this.update();
  }

  offset({ clientX, clientY }) {
    const { left, top, width, height } = this.stage.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2];
  }

  zoom(factor, around) {
    const [dx, dy] = around ? this.offset(around) : [0, 0];
    this.pan(-dx, -dy);
    this.scale = Math.min(Math.max(this.scale * factor, this.smallest), 8);
    this.pan(dx, dy);
  }

  drag(event) {
    const before = this.pointers.get(event.pointerId);
    if (!before) return;
    const other = [...this.pointers.values()].find((p) => p.pointerId !== event.pointerId);
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    this.pointers.set(event.pointerId, event);
    this.dragged += distance(event, before);
    if (other) this.zoom(distance(event, other) / (distance(before, other) || 1), other);
    else this.pan(event.clientX - before.clientX, event.clientY - before.clientY);
  }

  /** Bring an element into view, at a size that can be read. */
  reveal(element) {
    const tooSmall = this.scale < 0.8;
    if (tooSmall) this.zoom(1.1 / this.scale);
    const box = element.getBoundingClientRect();
    const [dx, dy] = this.offset({ clientX: box.x + box.width / 2, clientY: box.y + box.height / 2 });
    const outside = Math.abs(dx) > this.stage.clientWidth * 0.3 || Math.abs(dy) > this.stage.clientHeight * 0.3;
    if (tooSmall || (outside && !this.fitted)) this.pan(-dx, -dy);
  }
}
