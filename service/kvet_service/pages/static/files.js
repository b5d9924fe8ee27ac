// The files of a form: opening them from the disk, removing one, and going to a line.

const changed = (field) => field.dispatchEvent(new Event("input", { bubbles: true }));
const fieldsOf = (place) => [place.querySelector("[name^=file]"), place.querySelector("textarea")];

// A file takes the place that has its name, or else the first empty one.
async function open(picker) {
  const places = [...picker.form.querySelectorAll("[data-file]")].map(fieldsOf);
  const left = [];
  for (const file of [...picker.files]) {
    const content = await file.text();
    const place =
      places.find(([name]) => name.value === file.name) ??
      places.find(([name, text], n) => !text.value && !(n && name.value));
    if (place) [place[0].value, place[1].value] = [file.name, content];
    else left.push(file.name);
  }
  const refusal = `The form holds ${places.length} files. Not opened: ${left.join(", ")}`;
  document.getElementById("unopened").textContent = left.length ? refusal : "";
  picker.value = ""; // or opening the same file again would be no change
  changed(picker);
}

function remove(place) {
  const fields = fieldsOf(place);
  for (const field of fields) field.value = "";
  fields[0].form.querySelector("[data-open]").focus();
  changed(fields[0]);
}

// The line is found in the text as it was sent, and then sought nearby, as edits may have moved it.
function goTo(number, field) {
  const wanted = field.defaultValue.split("\n")[number - 1];
  const lines = field.value.split("\n");
  const alike = [...lines.keys()].filter((n) => lines[n] === wanted);
  alike.sort((a, b) => Math.abs(a - number + 1) - Math.abs(b - number + 1));
  const index = alike[0] ?? Math.min(number, lines.length) - 1;
  const start = lines.slice(0, index).reduce((sum, line) => sum + line.length + 1, 0);
  field.closest("details").open = true;
  field.focus();
  field.setSelectionRange(start, start + lines[index].length);
  const height = parseFloat(getComputedStyle(field).lineHeight);
  field.scrollTo(0, index * height - field.clientHeight / 2);
}

export function enableFiles(form) {
  form.querySelector("[data-open]")?.addEventListener("change", ({ target }) => open(target));
  form.addEventListener("click", ({ target }) => {
    if (target.matches("[data-remove]")) remove(target.closest("[data-file]"));
    if (target.matches("[data-line]")) goTo(+target.dataset.line, form.elements[target.dataset.in]);
  });
}
