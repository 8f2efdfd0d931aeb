import { confirm, dialog, bar, button, h, notice, toast } from './dom.js';

const TOKEN = `postrider token ${location.pathname}`;

export const setToken = token => sessionStorage.setItem(TOKEN, token.trim());

async function call(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN)?.replace(/[^ -~]/g, '');
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error('the dashboard’s server does not answer');
  });
  const text = await response.text();
  if (response.ok) return JSON.parse(text);
  const isJson = response.headers.get('content-type') === 'application/json';
  throw Object.assign(new Error(isJson ? JSON.parse(text).error : text || response.statusText), { status: response.status });
}

export const get = (path, query = {}) =>
  call(`${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);

export const post = (order, path = 'actions') =>
  call(path, { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(order) });

// Carries out an order, after a `question` if it has one, and says how it went.
export async function act(order, { question, verb, done }) {
  if (question && !(await confirm(question, verb))) return;
  toast('Working…');
  try {
    toast(done((await post(order)).count));
  } catch (error) {
    toast('');
    await dialog('Error', '', close => [h('h2', {}, 'That did not work'), notice('bad', error.message), bar(button('Close', close))]);
  }
  dispatchEvent(new Event('changed'));
}
