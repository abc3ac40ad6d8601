/** A listener for the events that Loop and pi have in common. */
export function deltasTo(onDelta, readsDrafts) {
  return (event) => {
    const update = event.assistantMessageEvent;
    if (event.type !== "message_update" || update.type !== "text_delta") return;
    if (readsDrafts && event.message.content[0].text.length < update.delta.length)
      throw new Error("The draft is short.");
    onDelta(update.delta);
  };
}
