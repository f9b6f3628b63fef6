const byId = (id) => document.getElementById(id);
const { steps, views } = JSON.parse(byId("data").textContent);
const viewport = new Viewport(byId("stage"));
let position = 0; // 0 shows the whole graph; step i is at position i + 1
let shown = 0; // which view

/** Strings become text nodes, so that no name is ever read as markup. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function quantity(part) {
  if (typeof part === "string") return element("div", "sign", part);
  return element("div", part.is_gradient ? "quantity gradient" : "quantity",
    element("div", "role", part.role),
    element("div", "name", part.name),
    element("div", "numbers", part.lines.join("\n")));
}

function explain(step) {
  const equations = step.equations.map(({ formula, parts, notes }) => element("div", "equation",
    element("div", "formula", formula),
    element("div", "parts", ...parts.map(quantity)),
    ...notes.map((note) => element("div", "note", note))));
  byId("step").replaceChildren(
    element("h2", "", element("span", "", step.phase === "forward" ? "Forward " : "Backward "), step.heading),
    step.warning && element("div", "warning", `Here is the ${step.warning}.`),
    element("div", "equations", ...equations));
}

/** Fade what is not yet computed, and light what this step reads and writes. */
function light(step) {
  const all = (selector) => byId("stage").querySelectorAll(selector);
  const mark = (selector, name) => all(selector).forEach((found) => found.classList.add(name));
  all(".node, .edge").forEach((found) => found.classList.remove("lit", "current", "waiting", "no-gradient"));
  if (!step) return;
  for (const [id, { valueAt, gradientAt }] of Object.entries(views[shown].nodes)) {
    if (position < valueAt) mark(`#${id}, #${id}op, .to-${id}, .to-${id}op`, "waiting");
    if (position < gradientAt) {
      mark(`#${id}`, "no-gradient");
      mark(`.backward.from-${id}, .backward.to-${id}`, "waiting");
    }
  }
  const { node, op, operands } = step.lights[shown];
  const lit = [`#${node}`];
  if (op) lit.push(`#${node}op`, `.from-${node}op`);
  for (const id of operands) lit.push(`#${id}`, `.from-${id}.to-${node}op`, `.from-${id}.to-${node}`);
  for (const found of all(lit.join())) {
    if (step.phase === "forward" && found.matches(".backward")) continue;
    found.classList.add("lit");
    if (!found.matches(".pile")) found.classList.remove("waiting");
  }
  mark(`#${node}`, "current");
  viewport.reveal((op && byId(`${node}op`)) || byId(node));
}

function go(to) {
  position = Math.min(Math.max(to, 0), steps.length);
  const step = steps[position - 1];
  document.body.className = step ? `${step.phase}-pass` : "";
  byId("progress").value = position;
  byId("count").textContent = `${position} / ${steps.length}`;
  byId("back").disabled = position === 0;
  byId("next").disabled = position === steps.length;
  byId("welcome").hidden = Boolean(step);
  byId("step").hidden = !step;
  if (step) explain(step);
  light(step);
}

function show(index) {
  shown = index;
  viewport.hold(new DOMParser().parseFromString(views[shown].svg, "image/svg+xml").documentElement);
  document.querySelector("main").classList.toggle("tall", viewport.size.height > viewport.size.width);
  byId("boxes").textContent = views[shown].collapsed ? "Open boxes" : "Collapse boxes";
  viewport.fit();
  go(position);
}

/** A click on a box opens or collapses the boxes. One on a node goes to its next step. */
function clicked({ target }) {
  const found = target.closest(".node, .cluster");
  if (!found || viewport.dragged > 4) return;
  if (found.matches(".cluster, .heading, .collapsed")) return show(views.length - 1 - shown);
  const id = found.id.replace(/op$/, "");
  const positions = (wanted) => steps.flatMap((step, i) => (wanted(step.lights[shown]) ? [i + 1] : []));
  const own = positions(({ node }) => node === id);
  const choices = own.length ? own : positions(({ operands }) => operands.includes(id));
  go(choices.find((choice) => choice > position) ?? choices[0] ?? position);
}

function setDark(dark) {
  document.documentElement.classList.toggle("dark", dark);
  byId("theme").textContent = dark ? "Light" : "Dark";
}

const actions = {
  back: () => go(position - 1),
  next: () => go(position + 1),
  boxes: () => show(1 - shown),
  "zoom-in": () => viewport.zoom(1.3),
  "zoom-out": () => viewport.zoom(1 / 1.3),
  fit: () => viewport.fit(),
  theme: () => setDark(!document.documentElement.matches(".dark")),
};
const keys = {
  ArrowLeft: actions.back,
  ArrowRight: actions.next,
  Home: () => go(0),
  End: () => go(steps.length),
  "+": actions["zoom-in"],
  "-": actions["zoom-out"],
  0: actions.fit,
};
for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
addEventListener("keydown", (event) => {
  if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  keys[event.key]();
});
byId("stage").addEventListener("click", clicked);
byId("progress").addEventListener("input", (event) => go(Number(event.target.value)));
byId("progress").max = steps.length;
byId("boxes").hidden = views.length < 2;
setDark(matchMedia("(prefers-color-scheme: dark)").matches);
show(0);
