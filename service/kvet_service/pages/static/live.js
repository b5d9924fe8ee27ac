// Keeps a page up to date for as long as its <main> has `data-live`, the seconds between looks.

import { fetchPage, patch } from "./patch.js";

const pause = (ms) => new Promise((done) => setTimeout(done, ms));
const shown = () =>
  new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));

export async function stayLive(afterChange) {
  const main = document.querySelector("main");
  const connection = document.getElementById("connection");
  let tookMs = 0;
  while (main.dataset.live) {
    // A large page or a slow lab is asked less often.
    await pause(Math.max(main.dataset.live * 1000, Math.min(tookMs * 4, 10_000)));
    if (document.hidden) await shown();
    const start = performance.now();
    try {
      const signal = AbortSignal.timeout(15_000);
      const { page, redirected } = await fetchPage(location.href, { signal });
      if (redirected) return location.reload(); // signed out
      patch(main, page.querySelector("main"));
      document.title = page.title;
      connection.textContent = "";
      afterChange();
    } catch {
      connection.textContent = "Not up to date: the lab does not answer";
    }
    tookMs = performance.now() - start;
  }
}
