// An audio worklet that posts each 100 ms of 16-bit PCM, with its peak level.

class CaptureProcessor extends AudioWorkletProcessor {
  #samples = new Int16Array(Math.round(sampleRate / 10));
  #sampleCount = 0;
  #peakLevel = 0;

  process([[channel]]) {
    for (const sample of channel ?? []) {
      this.#samples[this.#sampleCount++] = 32767 * Math.max(-1, Math.min(sample, 1));
      this.#peakLevel = Math.max(this.#peakLevel, Math.abs(sample));
      if (this.#sampleCount === this.#samples.length) {
        this.port.postMessage({ samples: this.#samples, level: this.#peakLevel });
        this.#sampleCount = this.#peakLevel = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", CaptureProcessor);
