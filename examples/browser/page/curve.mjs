// Draws the loss of each step, and its running mean.

const margin = {
  left: 34,
  right: 14,
  top: 10,
  bottom: 22
};
const highestLoss = 2.5;

/** @param {number[]} losses */
export function smoothed(losses) {
  let mean = losses[0];
  return losses.map((loss, step) => mean += (loss - mean) / Math.min(1 + step / 8, 50));
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number[]} losses
 */
export function drawCurve(canvas, losses) {
  const {clientWidth: width, clientHeight: height} = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const steps = Math.max(losses.length, 100);
  /** @param {number} step */
  const x = (step) => margin.left + (width - margin.left - margin.right) * step / steps;
  /** @param {number} loss */
  const y = (loss) => margin.top + (height - margin.top - margin.bottom) * (1 - loss / highestLoss);

  pen.font = '12px system-ui, sans-serif';
  pen.textAlign = 'center';
  for (let loss = 0; loss <= highestLoss; loss += 0.5) {
    pen.fillStyle = '#e6e9ef';
    pen.fillRect(x(0), y(loss), x(steps) - x(0), 1);
    pen.fillStyle = '#667085';
    pen.fillText(loss.toFixed(1), margin.left / 2 - 2, y(loss) + 4);
  }
  const decade = 10 ** Math.floor(Math.log10(steps / 2));
  const tick = steps / decade > 8 ? 2 * decade : decade;
  for (let step = 0; step <= steps; step += tick) pen.fillText(String(step), x(step), height - 5);

  /** @type {(values: number[], colour: string, thickness: number) => void} */
  const line = (values, colour, thickness) => {
    pen.beginPath();
    const stride = Math.ceil(steps / (2 * width));
    for (let step = 0; step < values.length; step += stride) pen.lineTo(x(step), y(values[step]));
    pen.strokeStyle = colour;
    pen.lineWidth = thickness;
    pen.stroke();
  };
  line(losses, '#c3d2f5', 1);
  line(smoothed(losses), '#2f62d8', 2);
}
