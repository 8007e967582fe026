// For Pi.
export default function (pi) {
  let source = null; // how the session began, until the model has been told of it
  let waiter = null;

  const eventOf = (name, { sessionManager, cwd }, fields) => ({
    hook_event_name: name,
    session_id: sessionManager.getSessionId(),
    cwd,
    ...fields,
  });
  const hook = (...parts) => runHook(eventOf(...parts));
  const shown = (content) => ({ customType: "gitbus", content, display: true });
  const on = (name, handler) => pi.on(name, quietly(handler));

  // Only in the terminal: other modes exit after a turn, or have a client that decides when one starts.
  function wait(context) {
    if (context.mode !== "tui" || waiter) return;
    const mine = (waiter = start(WAITER, eventOf("Stop", context)));
    mine.done.then(
      quietly(async ({ code, stderr }) => {
        if (waiter !== mine) return;
        waiter = null;
        if (code === WAKE) pi.sendMessage(shown(stderr.trim()), { triggerTurn: true });
      }),
    );
  }

  on("session_start", async ({ reason }, context) => {
    source = reason === "new" ? "clear" : reason;
    wait(context);
  });

  on("before_agent_start", async (_, context) => {
    const texts = source ? [await hook("SessionStart", context, { source })] : [];
    source = null;
    const text = [...texts, await hook("UserPromptSubmit", context)].filter(Boolean).join("\n\n");
    return text ? { message: shown(text) } : undefined;
  });

  // Not added to the result itself, which a script that called the tool may keep from the model.
  on("tool_result", async ({ toolName }, context) => {
    const text = await hook("PostToolUse", context, { tool_name: toolName });
    if (text) pi.sendMessage(shown(text), { deliverAs: "steer" });
  });

  on("ui_prompt_start", async (_, context) => {
    if (!context.isIdle()) await hook("PermissionRequest", context);
  });

  on("agent_before_settle", async ({ entries }, context) => {
    const text = await hook("Stop", context);
    return text ? { entries: [...entries, { type: "custom_message", ...shown(text) }], continue: true } : undefined;
  });

  on("agent_settled", async ({ aborted }, context) => {
    if (aborted) await hook("Interrupt", context);
    wait(context);
  });

  on("session_shutdown", async (_, context) => {
    const old = waiter;
    waiter = null;
    old?.child.kill();
    await old?.done;
    await hook("SessionEnd", context);
  });
}
