// The form for a new job. The service judges it as it is typed, and writes its commands.

import { fetchPage, patch } from "./patch.js";

const TYPING_MS = 350;

export function enableDraft(form) {
  let timer;
  let latest = 0;

  async function preview() {
    const turn = ++latest;
    const body = new URLSearchParams(new FormData(form));
    const { page } = await fetchPage(form.dataset.preview, { method: "POST", body });
    if (turn !== latest) return;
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
    document.getElementById("commands").textContent = "The lab is away, or you are signed out.";
  }

  form.addEventListener("input", previewSoon);
  form.querySelector("[data-open]").addEventListener("change", async ({ target }) => {
    const [file] = target.files;
    if (!file) return;
    form.elements.source.value = await file.text();
    form.elements.file.value = file.name;
    target.value = ""; // or opening the same file again would be no change
    previewSoon();
  });
  form.querySelector("[aria-invalid]")?.focus();
}
