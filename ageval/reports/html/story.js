// One case, opened. Users' text reaches the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const number = (count) => count.toLocaleString("en");
const spoken = (name) => name.replace("_", " ");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter(Boolean));
  return made;
}

const badge = (name, text = spoken(name)) => element("span", `badge ${name}`, text);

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

const row = (className, cells) => element("tr", className, cells.map((c) => element("td", "", c)));

function table(className, ...rows) {
  const head = element("tr", "", data.sides.map((side) => element("th", "", side)));
  return element("table", className, element("thead", "", head), element("tbody", "", ...rows));
}

function steps(item) {
  const more = `${number(item.moreSteps)} more steps: see ageval show --case`;
  const outputs = item.endings.map((ending) => (ending ? ending[2].map(fact) : []));
  return table(
    "steps",
    item.beats.map(([cells, mark]) => row(mark, cells.map((cell, side) => step(cell, mark, side)))),
    item.moreSteps && row("muted", data.sides.map(() => more)),
    outputs.flat().length && row("", outputs),
    !item.talk.length && row("", item.endings.map(checks)),
  );
}

function said(line) {
  if (!line) return null;
  const [kind, speaker, text, result] = line;
  return element(
    "div",
    `said ${kind}`,
    element("small", "", kind === "tool" ? "tool call" : speaker),
    element("bdi", "", text),
    result && element("bdi", "result", `→ ${result}`),
  );
}

function across(className, content) {
  const made = row(className, [content]);
  made.firstChild.colSpan = data.sides.length;
  return made;
}

function exchange([lines, mark]) {
  const isShared = lines.every((line) => JSON.stringify(line) === JSON.stringify(lines[0]));
  const made = isShared ? across("shared", said(lines[0])) : row(mark, lines.map(said));
  if (mark !== "first") return [made];
  const what = lines.some((line) => line?.[0] === "tool") ? "call" : "message";
  return [across("pointer", badge("warn", `first differing ${what}`)), made];
}

function talk(item) {
  const rows = [];
  let hidden = null;
  for (const each of item.talk) {
    if (each[1] !== "folded") {
      hidden = null;
      rows.push(...exchange(each));
      continue;
    }
    if (!hidden) {
      const button = element("button");
      const fold = { button, lines: [], row: across("fold", button) };
      button.addEventListener("click", () => fold.row.replaceWith(...fold.lines.flatMap(exchange)));
      rows.push((hidden = fold).row);
    }
    hidden.button.textContent = `Show ${number(hidden.lines.push(each))} more`;
  }
  return table("talk", rows, row("", item.endings.map(checks)));
}

function words([key, pieces]) {
  const tags = { "=": "span", "-": "del", "+": "ins" };
  const parts = pieces.map(([sign, text]) => element(tags[sign], "", text));
  const title = `How ${key === "answer" ? "the answer" : key} changed`;
  return [element("h3", "", title), element("p", "words", parts)];
}

function linkTo(item) {
  const link = element("a", "", "Copy a link to this case");
  link.href = `#case=${encodeURIComponent(item.id)}`;
  link.addEventListener("click", async (event) => {
    event.preventDefault();
    const copied = await navigator.clipboard?.writeText(link.href).then(() => true, () => false);
    if (!copied) history.pushState(null, "", link.href);
    link.textContent = copied ? "Copied" : "Copy it from the address bar";
  });
  return link;
}

function story(item) {
  const given = item.given.map(fact);
  const cause = item.cause !== null && fact(["cause", data.causes[item.cause]]);
  const changed = item.words.flatMap(words);
  if (!item.talk.length) return element("div", "story", linkTo(item), given, cause, changed, steps(item));
  const rest = element("details", "", element("summary", "", "The case, and each node's step"), given, steps(item));
  return element("div", "story", linkTo(item), cause, talk(item), changed, rest);
}

