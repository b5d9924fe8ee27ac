// The form for a new job or an edit. The service judges it as it is typed, and writes its commands.

import { enableFiles } from "./files.js";
import { fetchPage, patch } from "./patch.js";

const TYPING_MS = 350;
const SIGNED_OUT = "You are signed out. Sign in from another tab, then run it again.";

export function enableDraft(form) {
  let timer;
  let latest = 0;

  async function preview() {
    const turn = ++latest;
    const body = new URLSearchParams(new FormData(form));
    const { page } = await fetchPage(form.dataset.preview, { method: "POST", body });
    if (turn === latest) follow(page);
  }

  function follow(page) {
    for (const part of form.querySelectorAll("[data-follows]")) {
      patch(part, page.getElementById(part.id));
    }
    for (const field of form.querySelectorAll("[id][aria-describedby]")) {
      field.ariaInvalid = page.getElementById(field.id).getAttribute("aria-invalid");
    }
  }

  function previewSoon() {
    clearTimeout(timer);
    timer = setTimeout(() => preview().catch(showStale), TYPING_MS);
  }

  function showStale() {
    document.getElementById("commands")?.replaceChildren("The lab is away, or you are signed out.");
  }

  // The browser's own way of sending would leave the page, whatever the answer.
  async function send() {
    clearTimeout(timer);
    latest++;
    const fresh = await fetchPage(form.action);
    if (fresh.redirected) return refuse(SIGNED_OUT);
    form.elements.form_key.value = fresh.page.querySelector("[name=form_key]").value;
    const body = new URLSearchParams(new FormData(form));
    const headers = { Accept: "text/html" };
    const answer = await fetch(form.action, { method: "POST", body, headers });
    if (answer.redirected) {
      location.assign(answer.url);
      // Until the page is left, a second click must not make a second job.
      return new Promise((done) => addEventListener("pagehide", done, { once: true }));
    }
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!page.querySelector("[data-preview]")) return refuse(page.querySelector("main").textContent);
    follow(page);
    showMistake();
  }

  function showMistake() {
    const field = form.querySelector("[aria-invalid=true]");
    field?.closest("details")?.setAttribute("open", "");
    field?.focus();
  }

  function refuse(cause) {
    document.getElementById("form-mistake").textContent = cause;
  }

  let sending = null;
  form.addEventListener("submit", (event) => {
    if (event.submitter?.hasAttribute("formaction")) return;
    event.preventDefault();
    sending ??= send()
      .catch(() => refuse("The lab does not answer. Your form is still here: try again."))
      .finally(() => (sending = null));
  });
  form.addEventListener("input", previewSoon);
  // After Back, the browser fills in the fields but not what the service wrote.
  addEventListener("pageshow", () => {
    if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") previewSoon();
  });
  enableFiles(form);
  showMistake();
}
