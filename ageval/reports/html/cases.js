// The list of cases. What it shows follows from the address alone, so Back and links work.
const PAGE = 20;
const asked = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const controlOf = (filter) => all("[data-filter]").find((each) => each.dataset.filter === filter);
// Values inside JSON are found as they were written.
const folded = (text) => text.replace(/\\(["\\])/g, "$1").replace(/\\n|\s+/g, " ").normalize("NFC").toLowerCase();
let listed = [];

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
  if (!controlOf(filter)) return () => true;
  const [kind, value] = JSON.parse(filter);
  if (kind === "cause") return (item) => item.cause === value;
  if (kind === "tag") return (item) => item.tags.includes(value);
  const wanted = JSON.stringify(value);
  const used = data.routes.map((route) => route[kind].some((x) => JSON.stringify(x) === wanted));
  return (item) => used[item.route];
}

function textOf(item) {
  const parts = [item.id, item.note, item.tags, item.given, item.talk, item.beats, item.endings];
  return (item.text ??= folded(parts.flat(Infinity).filter((x) => typeof x === "string").join(" ")));
}

function showOutcomes(found, chosen) {
  for (const button of byId("outcomes").children) {
    const name = button.value;
    const count = found.filter((item) => !name || item.outcomes.includes(name)).length;
    button.textContent = `${spoken(name || "all")} ${number(count)}`;
    button.hidden = Boolean(name) && !count && name !== chosen;
    button.setAttribute("aria-pressed", name === chosen);
  }
}

function showFilter(filter) {
  const control = controlOf(filter);
  byId("filter").hidden = !control;
  byId("filter").textContent = control ? `${control.dataset.title} ✕` : "";
  byId("filter").title = "Remove this filter";
  for (const each of all("[data-filter]")) each.setAttribute("aria-pressed", each.dataset.filter === filter);
}

function showMore(count, open = null) {
  const list = byId("list");
  list.append(...listed.slice(list.children.length).slice(0, count).map((x) => entry(x, x === open)));
  const shown = list.children.length;
  const leftOut = ` ${number(data.leftOut)} more are left out of this page: see the JSON report.`;
  byId("count").textContent =
    (shown ? `${number(shown)} of ${number(listed.length)} shown.` : "No case matches.") +
    (data.leftOut ? leftOut : "");
  byId("more").hidden = shown === listed.length;
}

function showCases() {
  const { filter, outcome = "", q = "", case: id } = asked();
  const query = folded(q).trim();
  const found = data.cases.filter(passesFilter(filter)).filter((x) => !query || textOf(x).includes(query));
  const linked = data.cases.find((item) => item.id === id);
  listed = found.filter((item) => item !== linked && (!outcome || item.outcomes.includes(outcome)));
  if (linked) listed.unshift(linked);
  if (byId("search").value !== q) byId("search").value = q;
  byId("list").replaceChildren();
  showMore(PAGE, linked);
  showOutcomes(found, outcome);
  showFilter(filter);
}

function go(change, how = "pushState") {
  const { filter, outcome, q } = { ...asked(), ...change };
  const pairs = Object.entries({ filter, outcome, q }).filter(([, value]) => value);
  history[how](null, "", `#${new URLSearchParams(pairs)}`);
  showCases();
}

function choose(control) {
  const again = control.dataset.filter === asked().filter;
  go({ filter: again ? "" : control.dataset.filter, outcome: "" });
  if (again) return;
  byId("cases").focus({ preventScroll: true });
  byId("cases").scrollIntoView({ block: "nearest" });
}

function followAddress() {
  showCases();
  const { filter, outcome, q, case: id } = asked();
  if (filter || outcome || q || id !== undefined) byId("cases").scrollIntoView();
  if (id !== undefined) byId("list").querySelector("summary")?.focus({ preventScroll: true });
}

for (const name of ["", ...data.outcomes]) {
  const button = Object.assign(element("button"), { value: name });
  button.addEventListener("click", () => go({ outcome: name }));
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
byId("filter").addEventListener("click", () => go({ filter: "" }));
byId("more").addEventListener("click", () => showMore(5 * PAGE));
// One search is one step back, however many keys it took.
byId("search").addEventListener("input", ({ target }) => go({ q: target.value }, asked().q ? "replaceState" : "pushState"));
addEventListener("hashchange", followAddress);
followAddress();

