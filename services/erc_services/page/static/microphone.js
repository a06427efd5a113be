// The browser's microphone, as 16-bit samples at its native sample rate.

const ERROR_MESSAGES = {
  NotAllowedError: "The browser was not allowed to use the microphone. Allow it for this site, and try again.",
  NotFoundError: "The browser found no microphone. Connect one, check that the system lets the browser use it, and try again.",
  NotReadableError: "The microphone is busy or faulty. Close other programs and tabs that use it, and try again.",
};

/** Returns `{ rate, startCapture, close }`. Rejects with an error whose message is for the user. */
export async function openMicrophone() {
  if (!isSecureContext) throw new Error("Browsers give the microphone only to pages on https or localhost. Open the dashboard at such an address.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } }).catch((error) => {
    throw new Error(ERROR_MESSAGES[error.name] ?? `The microphone could not be opened (${error.name}). Reconnect it or choose another in the browser's site settings, and try again.`);
  });
  const context = new AudioContext();
  const close = () => {
    for (const track of stream.getTracks()) track.stop();
    context.close();
  };
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url)).catch(() => {
    close();
    throw new Error("The server did not answer.");
  });
  const startCapture = (onAudio, onEnded) => {
    const capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
    capture.port.onmessage = ({ data }) => onAudio(data.samples, data.level);
    stream.getTracks()[0].onended = onEnded;
    context.createMediaStreamSource(stream).connect(capture);
  };
  return { rate: context.sampleRate, startCapture, close };
}
