// The grid of checks: one tab stop, arrow keys inside it, and details in a drawer.

import { fetchPage } from "./patch.js";

const CELLS = ".grid a";

export function keepOneTabStop() {
  const cells = document.querySelectorAll(CELLS);
  const stop = document.querySelector(`${CELLS}[tabindex="0"]`) ?? cells[0];
  for (const cell of cells) cell.tabIndex = cell === stop ? 0 : -1;
}

function neighbour(link, key) {
  const cell = link.parentElement;
  const row = cell.parentElement;
  const column = () => [...row.parentElement.rows].map((each) => each.cells[cell.cellIndex]);
  const across = ["ArrowLeft", "ArrowRight"].includes(key);
  const links = (across ? [...row.cells] : column()).flatMap((each) => [...each.children]);
  const step = ["ArrowLeft", "ArrowUp"].includes(key) ? -1 : 1;
  return links[links.indexOf(link) + step];
}

async function openDetails(link) {
  const drawer = document.getElementById("drawer");
  try {
    const { page } = await fetchPage(link.href);
    drawer.lastElementChild.replaceChildren(page.getElementById("check").cloneNode(true));
    drawer.showModal();
    drawer.scrollTop = 0;
  } catch {
    location.assign(link.href); // its own page says what is wrong
  }
}

export function enableGrid() {
  keepOneTabStop();
  document.addEventListener("focusin", ({ target }) => {
    if (!target.matches(CELLS)) return;
    document.querySelector(`${CELLS}[tabindex="0"]`)?.setAttribute("tabindex", -1);
    target.tabIndex = 0;
  });
  document.addEventListener("keydown", (event) => {
    if (!event.target.matches(CELLS) || !event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    neighbour(event.target, event.key)?.focus();
  });
  document.addEventListener("click", (event) => {
    const { target } = event;
    if (target.id === "drawer" && event.offsetX < 0) target.close();
    if (!target.matches(CELLS) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openDetails(target);
  });
}
