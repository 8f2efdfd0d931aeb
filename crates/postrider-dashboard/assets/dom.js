// Builds the page from nodes. Text is only ever appended as text, so a message cannot become markup.

const SVG = new Set(['svg', 'g', 'path', 'polyline', 'rect', 'text', 'title', 'svg:a']);

export function h(tag, attributes = {}, ...children) {
  const node = SVG.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag.replace('svg:', ''))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = children => children.flat(Infinity).filter(child => child != null && child !== false);

// Changes only what differs, so that a refresh takes away neither the focus nor a selection of text.
// A node that stays keeps its listeners, so one with listeners must show all that they depend on.
export function update(parent, ...children) {
  const fresh = h('div', {}, children).childNodes;
  const merge = (old, nodes) => {
    nodes.forEach((node, index) => {
      const was = old.childNodes[index];
      if (!was) old.append(node);
      else if (was.nodeType === Node.ELEMENT_NODE && was.cloneNode().isEqualNode(node.cloneNode())) merge(was, [...node.childNodes]);
      else if (!was.isEqualNode(node)) was.replaceWith(node);
    });
    while (old.childNodes.length > nodes.length) old.lastChild.remove();
  };
  merge(parent, [...fresh]);
}

export const fill = (parent, ...children) => parent.replaceChildren(...present(children));

// `about` says what it acts on, for screen readers and for `update`.
export const button = (label, onclick, kind, about) =>
  h('button', { type: 'button', class: kind, onclick, 'aria-label': about && `${label} ${about}` }, label);
export const badge = (text, kind) => h('span', { class: `badge ${kind}` }, text);
export const card = (...children) => h('section', { class: 'card stack' }, children);
export const bar = (...children) => h('div', { class: 'bar' }, children);
export const notice = (kind, ...children) => h('div', { class: `notice ${kind}` }, children);
export const empty = (title, ...advice) => h('div', { class: 'empty' }, h('strong', {}, title), advice);

// Each column is a heading, a class and a function from a row to its cell.
export function table(columns, rows) {
  columns = columns.filter(Boolean);
  const head = columns.map(([heading, kind]) => h('th', { class: kind, scope: 'col' }, heading));
  const body = rows.map(row => h('tr', {}, columns.map(([, kind, cell]) => h('td', { class: kind }, cell(row)))));
  return h('div', { class: 'scroll' }, h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)));
}

export function address(page, options) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  return `#/${page}?${query}`;
}

export const queueLink = (name, state, label = name) => h('a', { href: address('queue', { name, state }) }, label);

export const count = number =>
  number == null ? h('span', { class: 'faint', title: 'The server cannot tell' }, 'unknown') : Math.round(number).toLocaleString('en');

export const several = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

export function age(since) {
  const seconds = Math.max(0, (Date.now() - since) / 1000);
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([size]) => seconds >= size * 2) ?? [1, 's'];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export const time = millis => new Date(millis).toLocaleString();
export const ago = millis => h('span', { title: time(millis) }, `${age(millis)} ago`);
export const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

let toastTimer;

export function toast(text) {
  const node = document.getElementById('toast');
  node.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => node.replaceChildren(), 6000);
}

// Shows what `content` makes, and yields the value that this hands to its `close`.
export function dialog(label, kind, content) {
  return new Promise(resolve => {
    const node = h('dialog', { class: kind, 'aria-label': label, onclose: () => (node.remove(), resolve()) });
    node.append(h('div', { class: 'stack' }, content(value => (resolve(value), node.close()))));
    document.body.append(node);
    node.showModal();
  });
}

export const confirm = (question, verb) =>
  dialog(question, '', close => [h('h2', {}, question), bar(button('Cancel', () => close(false)), button(verb, () => close(true), 'primary'))]);
