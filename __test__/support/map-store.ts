/** A store of the host's own, with no regard for time. */
export function mapStore(sessions = new Map()) {
  const holds = (id, fence) => sessions.get(id)?.fence === fence;
  return {
    async acquire(id) {
      const session = sessions.get(id) ?? { fence: 0, lines: [] };
      if (!session.held) return sessions.set(id, { ...session, fence: session.fence + 1, held: true }).get(id).fence;
    },
    renew: async (id, fence) => holds(id, fence),
    async release(id, fence) {
      if (holds(id, fence)) sessions.get(id).held = false;
    },
    async append(id, fence, { at, lines, cwd, info }) {
      if (holds(id, fence)) Object.assign(sessions.get(id), { cwd, info }).lines.splice(at, lines.length, ...lines);
      return holds(id, fence);
    },
    load: async (id, from) => sessions.get(id)?.lines.slice(from, from + 2) ?? [],
    list: async (cwd) => [...sessions.values()].filter((session) => session.cwd === cwd).map(({ info }) => info),
    delete: async (id, fence) => holds(id, fence) && sessions.delete(id),
  };
}
