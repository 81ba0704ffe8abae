/** The sound level. Samples never leave this file. */
import { openStream, release, SensorError } from "./access.ts";

const WINDOW_SAMPLES = 32768; // about 0.7 s
const WARM_UP_S = 0.3; // A microphone gives silence or a click as it starts.
const GIVE_UP_MS = 5000;
const POLL_MS = 50;
const SILENCE_DB = -100;
// Each of these would change the level that is being measured.
const RAW = { audio: { autoGainControl: false, echoCancellation: false, noiseSuppression: false } };

export async function allowMicrophone(): Promise<void> {
  release(await openStream("microphone", RAW));
}

/** The root mean square of a short sample, in dB relative to full scale. */
export async function soundLevel(signal: AbortSignal): Promise<number> {
  const stream = await openStream("microphone", RAW);
  try {
    signal.throwIfAborted();
    const samples = await record(stream, signal);
    const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / samples.length;
    return Math.round(10 * Math.max(SILENCE_DB, 10 * Math.log10(power))) / 10;
  } finally {
    release(stream);
  }
}

async function record(stream: MediaStream, signal: AbortSignal): Promise<Float32Array> {
  const context = new AudioContext();
  try {
    const analyser = new AnalyserNode(context, { fftSize: WINDOW_SAMPLES });
    context.createMediaStreamSource(stream).connect(analyser);
    void context.resume().catch(() => {}); // If it stays suspended, its clock stands still and the loop says so.
    const giveUpAt = performance.now() + GIVE_UP_MS;
    while (context.currentTime < WARM_UP_S + WINDOW_SAMPLES / context.sampleRate) {
      if (performance.now() > giveUpAt) throw new SensorError("The microphone gave no sound. Tap the page.", false);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      signal.throwIfAborted();
    }
    const samples = new Float32Array(WINDOW_SAMPLES);
    analyser.getFloatTimeDomainData(samples);
    return samples;
  } finally {
    void context.close();
  }
}
