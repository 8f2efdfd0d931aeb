import { act, get, post } from './api.js';
import { address, ago, bar, button, card, count, cut, empty, fill, h, notice, several, table, update } from './dom.js';
import { charts } from './chart.js';
import { showMessage } from './message.js';
import { status, tiles } from './overview.js';

// `what` names the letters in the question. They are those that match when the answer is given.
function bulkButtons(selection, what, suffix = '') {
  const one = (action, verb, past, kind, warning) =>
    button(verb + suffix, () => act({ action, ...selection() }, { question: `${verb} ${what()}${warning}?`, verb, done: count => `${past} ${several(count, 'message')}.` }), kind);
  return [one('replay', 'Replay', 'Replayed', null, ''), one('delete', 'Delete', 'Deleted', 'bad', ' for good')];
}

function groupsCard({ groups, letters }, view, mayChange, total) {
  const buttons = group => bar(bulkButtons(() => ({ queue: view.name, search: view.search, group: group.id }), () => `the dead letters that failed with “${cut(group.pattern, 80)}”`));
  const columns = [
    ['Error', 'wide', group => h('a', { href: address('queue', { ...view, page: 0, group: group.id }), title: group.example }, cut(group.pattern, 200) || '(no error text)')],
    ['Reason', 'minor', group => group.reason],
    ['Handler', 'minor', group => group.handler],
    ['Last', 'number minor', group => ago(group.last_at)],
    ['Letters', 'number', group => count(group.count)],
    mayChange && ['', '', buttons],
  ];
  return card(h('h2', {}, 'By error'), table(columns, groups.slice(0, 50)),
    groups.length > 50 && h('span', { class: 'faint' }, `These are the 50 largest of ${count(groups.length)} groups.`),
    total > 10_000 && letters > 0 && h('span', { class: 'faint' }, 'The counts are of the oldest 10,000 letters. Replay and Delete take all of a group.'));
}

function messagesCard({ messages, has_more }, view, mayChange) {
  const { name: queue, state, group, search, page } = view;
  const [isDead, picked] = [state === 'dead', new Set()];
  const forPicked = h('span', { class: 'bar', hidden: true }, bulkButtons(() => ({ queue, keys: [...picked] }), () => several(picked.size, 'selected dead letter'), ' selected'));
  const pick = ({ id, key }) => h('input', { type: 'checkbox', 'aria-label': `Select ${id}`, onchange: ({ target }) => {
    picked[target.checked ? 'add' : 'delete'](key);
    forPicked.hidden = !picked.size;
  } });
  const columns = [
    isDead && mayChange && ['', '', pick],
    ['Message', '', message => button(message.name ?? 'Unnamed', () => showMessage(queue, message, isDead && mayChange), 'link', message.id)],
    isDead && ['Error', 'wide', message => cut(message.failure?.error ?? '', 160)],
    ['Body', isDead ? 'wide minor' : 'wide', message => h('code', { class: 'faint' }, cut(message.body ?? message.decoded ?? '(bytes)', 90))],
    ['Attempts', 'number minor', message => message.attempts],
    [isDead ? 'Died' : 'Published', 'number', message => ago(message.failure?.at ?? message.enqueued_at)],
  ];
  const purge = () => act({ action: 'purge', queue, state }, { question: `Delete every ${state} message of ${queue} for good?`, verb: 'Purge', done: count => `Purged ${several(count, 'message')}.` });
  const isNarrowed = group || search;
  const forAll = isDead
    ? bulkButtons(() => ({ queue, group, search }), () => (isNarrowed ? 'every dead letter that matches' : `every dead letter of ${queue}`), isNarrowed ? ' all matching' : ' all')
    : button('Purge', purge, 'bad');
  const turn = (label, to) => h('a', { href: address('queue', { ...view, page: to }) }, label);
  const nothing = isNarrowed ? empty('No dead letter matches', 'The search looks at ids, names, errors, headers and bodies.')
    : isDead ? empty('No dead letters', 'A message comes here when it is rejected, cannot be decoded, or has used up its attempts.')
    : empty(`No ${state} messages`);
  return card(
    bar(h('h2', { class: 'grow' }, 'Messages'), forPicked, mayChange && messages.length > 0 && forAll),
    messages.length ? table(columns, messages) : nothing,
    bar(page > 0 && turn('← Earlier', page - 1), has_more && turn('Later →', page + 1)));
}

export function queuePage(main, options) {
  const state = ['ready', 'delayed'].includes(options.state) ? options.state : 'dead';
  const view = { name: options.name ?? '', state, group: options.group || undefined, search: options.search || undefined, page: Number(options.page) || 0 };
  const { name: queue, group, search } = view;
  const [head, list] = [h('div', { class: 'stack' }), h('div', { class: 'stack' }, empty('Loading…'))];
  let latest;

  async function load(redeliver) {
    const mayChange = !latest.read_only;
    try {
      const page = await (redeliver
        ? post({ state, page: view.page }, `messages?${new URLSearchParams({ queue })}`)
        : get('messages', { queue, state, group, search, page: view.page }));
      const isGrouped = state === 'dead' && !group && page.messages.length > 0;
      const groups = isGrouped && card(empty('Grouping…'));
      fill(list, groups, messagesCard(page, view, mayChange));
      if (isGrouped) groups.replaceWith(groupsCard(await get('groups', { queue, search }), view, mayChange, latest.dead));
    } catch (error) {
      const isOffered = error.status === 501 && state === 'ready' && mayChange;
      fill(list, card(notice(error.status === 501 ? 'warn' : 'bad', `The messages cannot be shown: ${error.message}.`), isOffered && bar(button('Show them anyway', () => load(true)))));
    }
  }

  const box = h('input', { type: 'search', class: 'grow', value: search, placeholder: 'Search dead letters', 'aria-label': 'Search dead letters' });
  const onsubmit = event => (event.preventDefault(), (location.hash = address('queue', { ...view, page: 0, search: box.value.trim() })));
  const tab = label => h('a', { href: address('queue', { name: queue, state: label.toLowerCase() }), 'aria-current': label.toLowerCase() === state && 'page' }, label);
  fill(main, head,
    h('form', { class: 'bar', role: 'search', onsubmit },
      h('nav', { 'aria-label': 'States' }, ['Ready', 'Delayed', 'Dead'].map(tab)),
      state === 'dead' && [box, h('button', {}, 'Search')],
      group && h('a', { href: address('queue', { ...view, page: 0, group: null }) }, 'Show all errors'),
      button('Refresh', () => load())),
    list);

  // The messages are read only on demand, so that the rows stay put under the reader's hand.
  return async (overview, hasChanged) => {
    const info = overview.queues.items.find(one => one.name === queue) ?? (await get('queue', { queue }));
    const [label, action, past] = info.paused ? ['Resume', 'resume', 'Resumed'] : ['Pause', 'pause', 'Paused'];
    const toggle = button(label, () => act({ action, queue }, { done: () => `${past} ${queue}.` }), null, queue);
    update(head, bar(h('h1', {}, queue), status(info), h('span', { class: 'grow' }), !overview.read_only && toggle), tiles([info], info.workers), state !== 'dead' && charts(queue));
    const isFirst = !latest;
    latest = { ...info, read_only: overview.read_only };
    if (isFirst || hasChanged) load();
  };
}
