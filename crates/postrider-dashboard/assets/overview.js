import { charts } from './chart.js';
import { age, badge, card, count, empty, h, notice, queueLink, table, update } from './dom.js';

// Only large counts are ever estimated.
const about = (number, isEstimate) => (isEstimate && number >= 50_000 ? `≈ ${count(number)}` : count(number));

export function tiles(queues, workers) {
  const isEstimate = queues.some(queue => queue.is_estimate);
  const total = name => (queues.some(queue => queue[name] == null) ? null : queues.reduce((sum, queue) => sum + queue[name], 0));
  const tile = (label, value, kind) => h('div', { class: 'card' }, h('span', { class: 'faint' }, label), h('strong', { class: kind }, about(value, isEstimate)));
  return h('div', { class: 'tiles' },
    tile('Ready', total('ready')), tile('Delayed', total('delayed')), tile('Running', total('running')),
    tile('Dead', total('dead'), total('dead') > 0 && 'bad'), tile('Workers', workers));
}

export const status = queue =>
  queue.paused ? badge('paused', 'warn') : queue.workers ? badge('consuming', 'good') : badge('no worker', queue.ready ? 'warn' : 'faint');

const COLUMNS = [
  ['Queue', 'wide', queue => queueLink(queue.name, queue.dead ? 'dead' : 'ready')],
  ['Status', '', status],
  ['Ready', 'number', queue => about(queue.ready, queue.is_estimate)],
  ['Delayed', 'number minor', queue => about(queue.delayed, queue.is_estimate)],
  ['Running', 'number minor', queue => about(queue.running, queue.is_estimate)],
  ['Dead', 'number', queue => (queue.dead ? queueLink(queue.name, 'dead', h('span', { class: 'bad' }, about(queue.dead, queue.is_estimate))) : count(queue.dead))],
  ['Oldest', 'number minor', queue => (!queue.ready ? '' : queue.oldest == null ? count(null) : age(queue.oldest))],
  ['Workers', 'number minor', queue => count(queue.workers)],
];

export function overviewPage(main) {
  return ({ queues, workers }) =>
    update(main,
      h('h1', {}, 'Queues'),
      tiles(queues.items, workers.length),
      charts(),
      card(queues.items.length
        ? table(COLUMNS, queues.items)
        : empty('No queues yet', 'A queue appears here when it has a message or a live worker. Is this the right URL and namespace?')),
      queues.gap && notice('warn', `Only the queues of live workers are shown: ${queues.gap}.`));
}
