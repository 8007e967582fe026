// For OpenCode and its forks.
export const Gitbus = async ({ client, directory }) => {
  // Only the terminal interface runs plugins in a worker. `run` would exit, and `acp` overlap its client's turn.
  const attended = globalThis.Bun?.isMainThread === false;
  // An option may choose a session, a mode or a first prompt, which a session of our own would override.
  const mayOpenSession = !process.argv.slice(2).some((word) => word.startsWith("-"));
  const roots = new Map();
  const started = new Set();
  let current = { id: "" }; // the session last prompted, with its agent and model
  let waiter = null;

  async function rootOf(id) {
    if (!roots.has(id)) {
      const { parentID } = (await client.session.get({ path: { id } })).data;
      roots.set(id, parentID ? await rootOf(parentID) : id);
    }
    return roots.get(id);
  }

  async function hook(name, id, fields) {
    const root = await rootOf(id);
    const event = { hook_event_name: name, session_id: root, cwd: directory, ...fields };
    if (root !== id) event.agent_id = id;
    return runHook(event);
  }

  async function stopWaiting() {
    const old = waiter;
    waiter = null;
    old?.child.kill();
    await old?.done;
  }

  function wait() {
    if (!attended || waiter || !(current.id || mayOpenSession)) return;
    const mine = (waiter = start(WAITER, { hook_event_name: "Stop", session_id: current.id, cwd: directory }));
    mine.done.then(
      quietly(async ({ code, stderr }) => {
        if (waiter !== mine) return;
        waiter = null;
        if (code === WAKE) await wake(stderr.trim());
      }),
    );
  }

  // Not through the prompt box, which may hold a draft.
  async function wake(text) {
    let { id, ...choices } = current;
    if (!id) {
      id = (await client.session.create({ body: {} })).data.id;
      await client.tui.publish({ body: { type: "tui.session.select", properties: { sessionID: id } } });
    }
    await client.session.promptAsync({ path: { id }, body: { ...choices, parts: [{ type: "text", text }] } });
  }

  async function end(id) {
    if (started.delete(id)) await hook("SessionEnd", id);
  }

  wait();
  return {
    "chat.message": quietly(async ({ sessionID, variant }, { message, parts }) => {
      if ((await rootOf(sessionID)) !== sessionID) return;
      const add = (text) => {
        const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}g`; // parts are sorted by id
        if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
      };
      if (attended && current.id !== sessionID) {
        await stopWaiting();
        await end(current.id);
      }
      current = { id: sessionID, agent: message.agent, model: message.model, variant };
      if (!started.has(sessionID)) {
        started.add(sessionID);
        add(await hook("SessionStart", sessionID, { source: "startup" }));
      }
      add(await hook("UserPromptSubmit", sessionID));
      wait();
    }),

    "tool.execute.after": quietly(async ({ sessionID, tool }, result) => {
      const isMcp = Array.isArray(result?.content);
      if (!isMcp && typeof result?.output !== "string") return;
      const text = await hook("PostToolUse", sessionID, { tool_name: tool });
      // A long MCP result has yet to lose its end.
      if (text && isMcp) result.content.unshift({ type: "text", text });
      else if (text) result.output += `\n\n${text}`;
    }),

    "shell.env": quietly(async ({ sessionID }, { env }) => {
      if (sessionID) env[SESSION_VARIABLE] = await rootOf(sessionID);
    }),

    event: quietly(async ({ event: { type, properties } }) => {
      if (type === "session.idle" && started.has(properties.sessionID)) {
        await hook("Stop", properties.sessionID);
        wait();
      } else if (type === "permission.asked" || type === "question.asked") {
        await hook("PermissionRequest", properties.sessionID);
      } else if (type === "session.deleted") {
        await end(properties.info.id);
        if (current.id !== properties.info.id) return;
        current = { id: "" };
        await stopWaiting();
        wait();
      }
    }),

    dispose: quietly(async () => {
      await stopWaiting();
      await Promise.all([...started].map(end));
    }),
  };
};
