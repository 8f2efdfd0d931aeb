import { bar, count, h } from './dom.js';
import { SPAN, series } from './history.js';

// The next 1, 2 or 5 with zeros after it.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 2, 5, 10].find(step => step * power >= value);
}

function chart(title, queue, lines) {
  const known = lines.map(([name, kind]) => ({ name, kind, points: series(name, queue) })).filter(line => line.points.length);
  const all = known.flatMap(line => line.points);
  const top = ceiling(Math.max(0, ...all.map(([, value]) => value)));
  const now = Math.max(0, ...all.map(([at]) => at));
  const span = Math.min(SPAN, Math.max(20_000, now - Math.min(now, ...all.map(([at]) => at))));
  const place = ([at, value]) => `${100 - ((now - at) / span) * 100},${100 - (value / top) * 100}`;
  return h('section', { class: 'card chart' },
    bar(h('h2', {}, title), known.map(({ name, kind, points }) => h('span', { class: kind }, `● ${name} ${count(points.at(-1)[1])}`))),
    bar(h('span', { class: 'faint' }, count(top))),
    h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': `${title}, over time` },
      known.toReversed().map(({ kind, points }) => h('polyline', { class: kind, points: points.map(place).join(' ') }))),
    bar(h('span', { class: 'faint' }, `${Math.round(span / 1000)} s ago`), h('span', { class: 'faint' }, 'now')));
}

export const charts = queue =>
  h('div', { class: 'charts' },
    chart('Depth', queue, [['ready', 'accent'], ['delayed', 'warn'], ['dead', 'bad']]),
    chart('Messages a second', queue, [['handled', 'good'], ['retried', 'warn'], ['died', 'bad']]));
