// Picks the page by the address, and feeds it the overview every two seconds.

import { get, setToken } from './api.js';
import { bar, card, empty, fill, h } from './dom.js';
import { record } from './history.js';
import { overviewPage } from './overview.js';
import { queuePage } from './queue.js';
import { routingPage } from './routing.js';
import { workersPage } from './workers.js';

const PAGES = new Map([['queue', queuePage], ['routing', routingPage], ['workers', workersPage]]);
const trouble = document.getElementById('trouble');
let show, overview, timer;

// Each page gets a new element, so that a late answer for the last one is never seen.
function freshMain() {
  const main = h('main', { tabindex: -1 });
  document.querySelector('main').replaceWith(main);
  return main;
}

function askForToken() {
  const input = h('input', { type: 'password', class: 'grow', autocomplete: 'current-password', 'aria-label': 'Token' });
  const onsubmit = event => (event.preventDefault(), setToken(input.value), open(), refresh());
  fill(freshMain(), card(empty('This dashboard needs its token', 'It is kept for this tab only.'),
    h('form', { onsubmit }, bar(input, h('button', { class: 'primary' }, 'Sign in')))));
  input.focus();
  overview = show = null;
}

function report(error) {
  trouble.hidden = !error;
  trouble.textContent = error ? `What you see may be out of date: ${error.message}. Trying again…` : '';
}

async function refresh(hasChanged) {
  clearTimeout(timer);
  const started = Date.now();
  try {
    overview = await get('overview');
    record(overview);
    document.getElementById('mode').textContent = overview.transport + (overview.read_only ? ', read-only' : '');
    await show?.(overview, hasChanged);
    report();
  } catch (error) {
    if (error.status === 401) return askForToken();
    report(error);
  }
  // Counting a large backlog is work for the server, so a slow answer is asked for less often.
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, Math.max(2000, Math.min(10_000, (Date.now() - started) * 5)));
}

function open() {
  const [, name = '', query] = location.hash.match(/^#\/([a-z]*)\??(.*)$/) ?? [];
  const options = Object.fromEntries(new URLSearchParams(query));
  for (const link of document.querySelectorAll('header nav a')) {
    link.ariaCurrent = link.hash === `#/${name === 'queue' ? '' : name}` ? 'page' : null;
  }
  document.title = `${options.name ?? (name || 'queues')} · Postrider`;
  const main = freshMain();
  fill(main, empty('Loading…'));
  show = (PAGES.get(name) ?? overviewPage)(main, options);
  main.focus({ preventScroll: true });
  if (overview) Promise.resolve(show(overview)).catch(report);
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem('postrider theme') ?? '';
document.getElementById('theme').addEventListener('click', () => {
  const isDark = root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  localStorage.setItem('postrider theme', (root.dataset.theme = isDark ? 'light' : 'dark'));
});

addEventListener('hashchange', () => (open(), overview || refresh()));
addEventListener('changed', () => refresh(true));
document.addEventListener('visibilitychange', () => document.hidden || !show || refresh());
open();
refresh();
