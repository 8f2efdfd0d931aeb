import { act, get } from './api.js';
import { address, button, card, count, cut, empty, h, notice, queueLink, table, update } from './dom.js';

const ROW = 52;
const BOX = 40;

// Exchanges on the left and queues on the right, with a line for each pair that is bound.
function map(bindings, queues) {
  const pairs = [...Map.groupBy(bindings, ({ exchange, queue }) => `${exchange}\n${queue}`).values()];
  const [sources, targets] = ['exchange', 'queue'].map(side => [...new Set(bindings.map(binding => binding[side]))]);
  const height = Math.max(sources.length, targets.length) * ROW;
  const middle = (names, name) => ((names.indexOf(name) + 0.5) * height) / names.length;
  const box = (x, y, width, name, detail) => [
    h('rect', { x, y: y - BOX / 2, width, height: BOX, rx: 8 }),
    h('text', { x: x + 10, y: y - 3 }, h('title', {}, name), cut(name, width / 8)),
    h('text', { x: x + 10, y: y + 13, class: 'faint' }, detail),
  ];
  const lines = pairs.map(([{ exchange, queue }]) => {
    const [from, to] = [middle(sources, exchange), middle(targets, queue)];
    return h('path', { d: `M201,${from} C300,${from} 300,${to} 400,${to} H600` });
  });
  const ends = targets.map(name => {
    const [y, queue] = [middle(targets, name), queues.find(queue => queue.name === name)];
    const patterns = bindings.filter(binding => binding.queue === name).map(binding => binding.pattern || '(empty)').join(', ');
    return [
      h('text', { x: 592, y: y - 6, class: 'faint', 'text-anchor': 'end' }, h('title', {}, patterns), cut(patterns, 30)),
      h('svg:a', { href: address('queue', { name }) }, box(600, y, 279, name, queue ? `${count(queue.ready)} ready, ${count(queue.dead)} dead` : 'queue')),
    ];
  });
  return h('div', { class: 'scroll' }, h('svg', { class: 'map', viewBox: `0 0 880 ${height}`, 'aria-label': 'Exchanges and the queues that they feed' },
    lines, sources.map(name => box(1, middle(sources, name), 200, name, 'exchange')), ends));
}

function unbinder({ exchange, pattern, queue }) {
  const about = `${queue} from “${pattern}” on ${exchange}`;
  const question = `Unbind ${about}? The queue gets no more such messages, until a worker binds it again.`;
  return button('Unbind', () => act({ action: 'unbind', queue, exchange, pattern }, { question, verb: 'Unbind', done: () => `Unbound ${about}.` }), 'bad', about);
}

export function routingPage(main) {
  return async overview => {
    const { items, gap } = await get('bindings');
    const columns = [
      ['Exchange', 'wide', binding => binding.exchange],
      ['Pattern', 'wide', binding => h('code', {}, binding.pattern)],
      ['Queue', 'wide', binding => queueLink(binding.queue)],
      !overview.read_only && ['', 'number', unbinder],
    ];
    update(main, h('h1', {}, 'Routing'),
      items.length
        ? [card(map(items, overview.queues.items)), card(table(columns, items))]
        : card(empty('No bindings', 'A worker binds its queue to an exchange as it starts. Messages that go straight to a queue need none.')),
      gap && notice('warn', `Only the bindings that live workers ask for are shown: ${gap}.`));
  };
}
