// The picture of the graph.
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

function zoom(factor) {
  const canvas = document.querySelector(".drawing:not([hidden]) .canvas");
  const svg = canvas.querySelector("svg");
  const { width, height } = svg.getBoundingClientRect();
  const style = getComputedStyle(canvas);
  const margin = 2 * parseFloat(style.paddingTop) + 2;
  const room = [canvas.clientWidth - margin, parseFloat(style.maxHeight) - margin];
  const scale = factor === "fit" ? Math.min(room[0] / width, room[1] / height) : Number(factor);
  const middle = [canvas.scrollLeft + canvas.clientWidth / 2, canvas.scrollTop + canvas.clientHeight / 2];
  svg.style.minWidth = svg.style.maxWidth = `${Math.max(60, width * scale)}px`;
  canvas.scrollTo(middle[0] * scale - canvas.clientWidth / 2, middle[1] * scale - canvas.clientHeight / 2);
}

all("[data-drawing]").forEach((button, i) => button.addEventListener("click", () => showDrawing(i)));
for (const button of all("[data-zoom]")) button.addEventListener("click", () => zoom(button.dataset.zoom));
showDrawing(0);
