// Runs before the page is drawn, so that a chosen theme does not flash.
document.documentElement.classList.add("scripted");
try {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
} catch {
  // Without storage, the system's theme holds.
}
