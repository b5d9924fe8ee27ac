// Fetches a page, and changes only what differs, so that focus, scroll and open folds survive.

// The reader and the grid set these, not the service.
const OWN = new Set(["open", "tabindex"]);

export async function fetchPage(url, options) {
  const response = await fetch(url, { headers: { Accept: "text/html" }, ...options });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { page, redirected: response.redirected };
}

export function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN.has(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// Children with an id are matched by it, and the others by their order.
function patchChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const named = new Map();
  for (const child of [...old.children].filter((each) => each.id)) {
    if (wanted.has(child.id)) named.set(child.id, child);
    else child.remove();
  }
  let here = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    // Text is cheap to make again, and moving an element past it would drop that element's focus.
    while (child.nodeType !== Node.TEXT_NODE && here?.nodeType === Node.TEXT_NODE) {
      here = removed(here);
    }
    const alike = here && !here.id && here.nodeName === child.nodeName;
    const twin = child.id ? named.get(child.id) : alike && here;
    if (twin === here && here) here = here.nextSibling;
    else old.insertBefore(twin || child, here);
    if (twin) patch(twin, child);
  }
  while (here) here = removed(here);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
