// The strings come from users' files, so they reach the page only through textContent.
const tooltips = JSON.parse(document.getElementById("tooltips").textContent);
const box = document.getElementById("tooltip");
const MARGIN = 8;

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function pairs(className, rows) {
  const list = element("dl", className);
  for (const [name, value] of rows) list.append(element("dt", "", name), element("dd", "", value));
  return list;
}

function fill({ title, outcome, facts, tried }) {
  box.replaceChildren(
    element("p", "title", title),
    element("p", "outcome", outcome),
    pairs("pairs", Object.entries(facts)),
  );
  if (tried.length) {
    box.append(
      element("p", "unconfirmed", "Runners-up (unconfirmed), time / default"),
      pairs("pairs tried", tried),
    );
  }
}

function place(tile) {
  const { left, width, top, bottom } = tile.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  box.style.left = "0";
  const x = Math.min(left + (width - box.offsetWidth) / 2, clientWidth - box.offsetWidth - MARGIN);
  const fitsBelow = bottom + box.offsetHeight + 2 * MARGIN <= clientHeight;
  const y = fitsBelow ? bottom + MARGIN : top - box.offsetHeight - MARGIN;
  box.style.left = `${Math.max(x, MARGIN) + scrollX}px`;
  box.style.top = `${Math.max(y, MARGIN) + scrollY}px`;
}

document.addEventListener("pointerover", ({ target }) => {
  const tile = target.closest("[data-tile]");
  box.hidden = !tile;
  if (!tile) return;
  fill(tooltips[tile.closest("[data-grid]").dataset.grid][tile.dataset.tile]);
  place(tile);
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") box.hidden = true;
});
document.addEventListener("change", ({ target }) => {
  if (target.name !== "scale") return;
  for (const plots of document.querySelectorAll("[data-scale]")) {
    plots.hidden = plots.dataset.scale !== target.value;
  }
});
