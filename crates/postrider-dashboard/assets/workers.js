import { ago, badge, bar, card, count, empty, h, queueLink, table, update } from './dom.js';

const KINDS = { consuming: 'good', paused: 'warn', stopped: 'faint' };

const COLUMNS = [
  ['Queue', 'wide', consumer => queueLink(consumer.queue)],
  ['Status', '', ({ status, stuck }) => [badge(status, KINDS[status] ?? 'bad'), stuck > 0 && badge(`${stuck} stuck`, 'bad')]],
  ['Running', 'number', consumer => `${consumer.running} of ${consumer.concurrency}`],
  ['Handled', 'number', consumer => count(consumer.stats.acked)],
  ['Retried', 'number minor', consumer => count(consumer.stats.retried)],
  ['Dead', 'number minor', consumer => count(consumer.stats.dead_lettered)],
  ['Last error', 'wide minor faint', consumer => consumer.last_error],
];

const health = worker => (worker.is_ready ? badge('ready', 'good') : worker.is_live ? badge('not ready', 'warn') : badge('not live', 'bad'));

const workerCard = worker =>
  card(
    bar(h('h2', {}, worker.name), health(worker),
      h('span', { class: 'faint' }, `on ${worker.host}, process ${worker.process}; started `, ago(worker.started_at), ', seen ', ago(worker.seen_at))),
    table(COLUMNS, worker.consumers));

export function workersPage(main) {
  return ({ workers }) =>
    update(main, h('h1', {}, 'Workers'),
      workers.length ? workers.map(workerCard) : card(empty('No live worker', 'A worker appears here as it starts, and goes 15 seconds after its last word.')));
}
