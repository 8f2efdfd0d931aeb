import { act, post } from './api.js';
import { bar, button, dialog, fill, h, notice, several, time, toast } from './dom.js';

function jsonFault(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    return error.message;
  }
}

// Parsing and printing it would round large numbers, so only the space between its tokens changes.
function indented(json) {
  let depth = 0;
  const line = () => `\n${'  '.repeat(Math.min(depth, 20))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|\s+/g, token => {
    if (token === '{' || token === '[') return (depth++, token + line());
    if (token === '}' || token === ']') return (depth--, line() + token);
    return token === ',' ? token + line() : token === ':' ? ': ' : token.trim();
  });
}

function facts(title, entries) {
  const known = entries.filter(([, value]) => value != null && value !== '');
  return known.length > 0 && [h('h2', {}, title), h('dl', {}, known.map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]))];
}

// The headers that differ from the old ones, with null for those that are gone.
function changedHeaders(old, text) {
  const edited = JSON.parse(text);
  const given = Object.entries(edited).map(([name, value]) => [name, typeof value === 'string' ? value : JSON.stringify(value)]);
  const gone = Object.keys(old).filter(name => !Object.hasOwn(edited, name)).map(name => [name, null]);
  return Object.fromEntries([...gone, ...given.filter(([name, value]) => old[name] !== value)]);
}

function editor(queue, message, text, isJson, close) {
  const body = h('textarea', { id: 'body', rows: 14, spellcheck: 'false' }, text);
  const headers = h('textarea', { id: 'headers', rows: 4, spellcheck: 'false' }, JSON.stringify(message.headers, null, 2));
  const [fault, before] = [h('div', { role: 'alert' }), body.value];
  async function replay() {
    try {
      const broken = isJson && jsonFault(body.value);
      if (broken) throw new Error(`The body is no longer JSON: ${broken}`);
      if (!headers.value.trim().startsWith('{') || jsonFault(headers.value)) throw new Error('The headers must be a JSON object.');
      const edit = { body: body.value === before ? null : body.value, headers: changedHeaders(message.headers, headers.value) };
      const { count } = await post({ action: 'replay', queue, keys: [message.key], edit });
      if (!count) throw new Error('This dead letter is gone. Someone else may have replayed or deleted it.');
      toast(`Replayed ${several(count, 'edited message')}.`);
      close();
      dispatchEvent(new Event('changed'));
    } catch (error) {
      fill(fault, notice('bad', error.message));
    }
  }
  return [
    h('label', { for: 'body' }, h('h2', {}, 'Body')), body, h('label', { for: 'headers' }, h('h2', {}, 'Headers')), headers, fault,
    bar(button('Replay with these changes', replay, 'primary'), button('Cancel', close)),
  ];
}

export function showMessage(queue, message, mayChange) {
  const { failure } = message;
  const raw = message.body ?? message.decoded;
  const isJson = raw != null && !jsonFault(raw);
  const text = isJson ? indented(raw) : raw;
  return dialog('Message', 'large', close => {
    const order = (action, options) => () => (close(), act({ action, queue, keys: [message.key] }, options));
    const edit = () => (fill(content, editor(queue, message, text ?? '', isJson, close)), content.querySelector('textarea').focus());
    const content = h('div', { class: 'stack' },
      h('h2', {}, `Body, ${several(message.bytes, 'byte')}`, raw == null && ', in base64', message.decoded != null && ', decoded', message.is_cut && ', of which this is the start'),
      h('pre', { tabindex: 0 }, text ?? message.body_base64),
      mayChange && bar(
        button('Replay', order('replay', { done: count => `Replayed ${several(count, 'message')}.` }), 'primary'),
        !message.is_cut && button('Edit', edit),
        button('Delete', order('delete', { question: 'Delete this dead letter for good?', verb: 'Delete', done: count => `Deleted ${several(count, 'message')}.` }), 'bad')),
      facts('Headers', Object.entries(message.headers)),
      failure && facts('Failure', [['reason', failure.reason], ['handler', failure.handler], ['attempts', message.attempts], ['worker', `${failure.worker} on ${failure.host}`], ['at', time(failure.at)]]),
      facts('Message', [['id', message.id], ['queue', queue], ['exchange', message.exchange], ['subject', message.subject], ['published', time(message.enqueued_at)], ...Object.entries(message.properties)]),
      facts('Columns', Object.entries(message.columns)));
    return [bar(h('h1', { class: 'grow' }, message.name ?? 'Message'), button('Close', close)), failure && notice('bad', failure.error), content];
  });
}
