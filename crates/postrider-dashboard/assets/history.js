// What the charts show: samples since the page was opened.

export const SPAN = 5 * 60 * 1000;

const samples = [];
const workers = new Map();

// A worker reports its totals every few seconds, and its rates hold until its next report.
function rates(worker) {
  const known = workers.get(worker.id);
  if (known?.worker.seen_at === worker.seen_at) return known;
  const seconds = known && (worker.seen_at - known.worker.seen_at) / 1000;
  const perQueue = worker.consumers.map(({ queue, stats }, index) => {
    const rate = name => (seconds > 0 ? (stats[name] - known.worker.consumers[index].stats[name]) / seconds : 0);
    return { queue, handled: rate('acked'), retried: rate('retried'), died: rate('dead_lettered') };
  });
  return { worker, perQueue };
}

export function record(overview) {
  const live = overview.workers.map(rates);
  workers.clear();
  live.forEach(one => workers.set(one.worker.id, one));
  const depths = overview.queues.items.map(({ name, ready, delayed, dead }) => ({ queue: name, ready, delayed, dead }));
  samples.push({ at: Date.now(), parts: [...depths, ...live.flatMap(one => one.perQueue)] });
  while (samples[0].at < Date.now() - SPAN) samples.shift();
}

// Pairs of a time and a value, for one queue or for all. Where the server cannot tell, there is no pair.
export function series(name, queue) {
  return samples.flatMap(({ at, parts }) => {
    const values = parts.filter(part => !queue || part.queue === queue).map(part => part[name]);
    return values.includes(null) ? [] : [[at, values.reduce((sum, value) => sum + (value ?? 0), 0)]];
  });
}
