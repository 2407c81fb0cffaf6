// Lists, filters and opens the cases. Users' text reaches the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 20;
const state = { filter: null, outcome: null, query: "", shown: PAGE };
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const number = (count) => count.toLocaleString("en");
const spoken = (name) => name.replace("_", " ");
const folded = (text) => text.normalize("NFC").toLowerCase();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter(Boolean));
  return made;
}

const badge = (name, text = spoken(name)) => element("span", `badge ${name}`, text);

// One case, opened

function fact([label, text, differs]) {
  const parts = [element("span", "", `${label}: `), element("bdi", "", text)];
  return element("div", differs ? "fact differs" : "fact", parts);
}

function step(cell, mark, side) {
  if (!cell) return null;
  const [node, depth, remark, facts] = cell;
  const made = element(
    "div",
    "step",
    element("b", "", (mark === "fork" ? ["− ", "+ "][side] : "") + node),
    remark && badge("remark", remark),
    mark === "first" && badge("warn", "first differing write"),
    facts.map(fact),
  );
  made.style.marginLeft = `${Math.min(depth, 4) * 14}px`;
  return made;
}

function checks(ending) {
  if (!ending) return element("span", "muted", "Not in this run");
  const [status, trials, , scores] = ending;
  const check = ([outcome, name, reason]) =>
    element("div", "check", badge(outcome), " ", element("b", "", name), " ", reason);
  return [element("b", "", status.toUpperCase()), trials && ` (${trials})`, ...scores.map(check)];
}

function steps(item) {
  const row = (className, cells) => element("tr", className, cells.map((c) => element("td", "", c)));
  const more = `${number(item.moreSteps)} more steps: see ageval show --case`;
  const outputs = item.endings.map((ending) => (ending ? ending[2].map(fact) : []));
  const body = element(
    "tbody",
    "",
    item.beats.map(([cells, mark]) => row(mark, cells.map((cell, side) => step(cell, mark, side)))),
    item.moreSteps && row("muted", data.sides.map(() => more)),
    outputs.flat().length && row("", outputs),
    row("", item.endings.map(checks)),
  );
  const head = element("tr", "", data.sides.map((side) => element("th", "", side)));
  return element("table", "steps", element("thead", "", head), body);
}

function story(item) {
  const link = element("a", "", "Link to this case");
  link.href = `#case=${encodeURIComponent(item.id)}`;
  const tags = { "=": "span", "-": "del", "+": "ins" };
  const words = item.words.map(([sign, text]) => element(tags[sign], "", text));
  return element(
    "div",
    "story",
    link,
    item.given.map(fact),
    item.cause !== null && fact(["cause", data.causes[item.cause]]),
    words.length && [element("h3", "", "How the answer changed"), element("p", "words", words)],
    steps(item),
  );
}

// The list

function entry(item, open = false) {
  const summary = element(
    "summary",
    "",
    element("span", "", item.outcomes.slice(0, 1).map((name) => badge(name))),
    element("bdi", "id", item.id),
    element("bdi", "note", item.note || data.causes[item.cause]),
  );
  const made = element("details", "case", summary, open && story(item));
  made.open = open;
  // Filled only when opened, so that thousands of cases cost nothing.
  const fill = () => made.children.length > 1 || made.append(story(item));
  summary.addEventListener("click", fill);
  made.addEventListener("toggle", fill);
  return made;
}

function passesFilter(filter) {
  if (!filter) return () => true;
  const [kind, value] = JSON.parse(filter.dataset.filter);
  if (kind === "cause") return (item) => item.cause === value;
  if (kind === "tag") return (item) => item.tags.includes(value);
  const wanted = JSON.stringify(value);
  const used = data.routes.map((route) => route[kind].some((x) => JSON.stringify(x) === wanted));
  return (item) => used[item.route];
}

function matchesQuery(item) {
  if (!state.query) return true;
  item.text ??= folded(
    [item.id, item.note, item.given, item.beats, item.endings]
      .flat(Infinity)
      .filter((part) => typeof part === "string")
      .join("\n"),
  );
  return item.text.includes(state.query);
}

function showOutcomes(found) {
  for (const button of byId("outcomes").children) {
    const name = button.value || null;
    const count = found.filter((item) => !name || item.outcomes.includes(name)).length;
    button.textContent = `${spoken(name ?? "all")} ${number(count)}`;
    button.hidden = Boolean(name) && !count && name !== state.outcome;
    button.setAttribute("aria-pressed", name === state.outcome);
  }
}

function showFilter() {
  const chosen = state.filter?.dataset;
  byId("filter").hidden = !chosen;
  byId("filter").textContent = chosen ? `${chosen.title} ✕` : "";
  byId("filter").title = "Remove this filter";
  for (const each of all("[data-filter]")) {
    each.setAttribute("aria-pressed", each.dataset.filter === chosen?.filter);
  }
}

function update(change, linked = null) {
  const kept = Object.keys(change).join() === "shown" ? byId("list").children.length : 0;
  Object.assign(state, { shown: PAGE }, change);
  const found = data.cases.filter(passesFilter(state.filter)).filter(matchesQuery);
  let listed = found.filter((item) => !state.outcome || item.outcomes.includes(state.outcome));
  if (linked) listed = [linked, ...listed.filter((item) => item !== linked)];
  if (kept) listed = state.listed;
  else byId("list").replaceChildren();
  state.listed = listed;
  byId("list").append(...listed.slice(kept, state.shown).map((x) => entry(x, x === linked)));
  const shown = byId("list").children.length;
  const leftOut = ` ${number(data.leftOut)} more are left out of this page: see the JSON report.`;
  byId("count").textContent =
    (shown ? `${number(shown)} of ${number(listed.length)} shown.` : "No case matches.") +
    (data.leftOut ? leftOut : "");
  byId("more").hidden = shown === listed.length;
  showOutcomes(found);
  showFilter();
}

function choose(control) {
  const again = control.dataset.filter === state.filter?.dataset.filter;
  update({ filter: again ? null : control, outcome: null });
  if (again) return;
  byId("cases").focus({ preventScroll: true });
  byId("cases").scrollIntoView({ block: "nearest" });
}

function followLink() {
  const id = new URLSearchParams(location.hash.slice(1)).get("case");
  const linked = data.cases.find((item) => item.id === id);
  if (!linked) return;
  byId("search").value = "";
  update({ filter: null, outcome: null, query: "" }, linked);
  byId("cases").scrollIntoView();
  byId("list").querySelector("summary").focus({ preventScroll: true });
}

// The picture

function showDrawing(index) {
  all("[data-drawing]").forEach((button, i) => button.setAttribute("aria-pressed", i === index));
  all(".drawing").forEach((drawing, i) => (drawing.hidden = i !== index));
  const canvas = all(".canvas")[index];
  if (!canvas) return;
  const suspects = [...canvas.querySelectorAll(".blamed")];
  const worst = suspects.sort((a, b) => b.dataset.broken - a.dataset.broken)[0];
  const blamed = (worst ?? canvas.querySelector(".terminal, .node")).getBoundingClientRect();
  const frame = canvas.getBoundingClientRect();
  canvas.scrollBy(blamed.left - frame.left - frame.width / 3, blamed.top - frame.top - frame.height / 2);
}

for (const name of ["", ...data.outcomes]) {
  const button = Object.assign(element("button"), { value: name });
  button.addEventListener("click", () => update({ outcome: name || null }));
  byId("outcomes").append(button);
}
for (const control of all("[data-filter]")) {
  control.addEventListener("click", () => choose(control));
  control.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    choose(control);
  });
}
all("[data-drawing]").forEach((button, i) => button.addEventListener("click", () => showDrawing(i)));
byId("filter").addEventListener("click", () => update({ filter: null }));
byId("more").addEventListener("click", () => update({ shown: state.shown + 5 * PAGE }));
byId("search").addEventListener("input", (event) => update({ query: folded(event.target.value.trim()) }));
addEventListener("hashchange", followLink);
update({});
showDrawing(0);
followLink();
