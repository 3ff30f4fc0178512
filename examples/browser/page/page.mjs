// Shows what the worker reports, and sends it the picture to classify.
import {drawCurve, smoothed} from './curve.mjs';

const classNames =
    ['T-shirt', 'Trousers', 'Pullover', 'Dress', 'Coat', 'Sandal', 'Shirt', 'Sneaker', 'Bag', 'Ankle boot'];
const side = 28;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {HTMLElement} canvas */
const penOf = (canvas) => /** @type {CanvasRenderingContext2D} */ (
    /** @type {HTMLCanvasElement} */ (canvas).getContext('2d', {willReadFrequently: true}));

const worker = new Worker(`worker.mjs${location.search}`, {type: 'module'});
const pad = element('pad');
const pen = penOf(pad);

/** @type {number[]} */
export const losses = [];

/**
 * @param {HTMLElement} canvas
 * @param {Uint8Array} picture
 */
function paint(canvas, picture) {
  const colours = Uint8ClampedArray.from({length: 4 * side * side}, (_, i) => i % 4 === 3 ? 255 : picture[i >> 2]);
  penOf(canvas).putImageData(new ImageData(colours, side), 0, 0);
}

function classifyPad() {
  worker.postMessage({picture: Uint8Array.from(pen.getImageData(0, 0, side, side).data.filter((_, i) => i % 4 === 0))});
}

/** @param {Uint8Array} picture */
function choose(picture) {
  paint(pad, picture);
  classifyPad();
}

/** @param {Uint8Array} pictures */
function showGallery(pictures) {
  for (let start = 0; start < pictures.length; start += side * side) {
    const picture = pictures.subarray(start, start + side * side);
    const button = element('gallery').appendChild(document.createElement('button'));
    button.setAttribute('aria-label', `Test image ${start / picture.length + 1}`);
    button.onclick = () => choose(picture);
    paint(button.appendChild(Object.assign(document.createElement('canvas'), {width: side, height: side})), picture);
  }
  choose(pictures.subarray(0, side * side));
  for (const id of ['toggle', 'download']) element(id).removeAttribute('disabled');
}

const rows = classNames.map((name) => {
  const row = element('classes').appendChild(document.createElement('li'));
  const [label, bar, share] = ['label', 'bar', 'share'].map(
      (className) => row.appendChild(Object.assign(document.createElement('span'), {className})));
  label.textContent = name;
  bar.style.width = '0';
  return {row, bar, share};
});

/** @param {Float32Array} probabilities */
function showProbabilities(probabilities) {
  const best = probabilities.indexOf(Math.max(...probabilities));
  rows.forEach(({row, bar, share}, i) => {
    row.classList.toggle('best', i === best);
    bar.style.width = `${100 * probabilities[i]}%`;
    share.textContent = `${Math.round(100 * probabilities[i])}%`;
  });
}

/** @param {{losses: number[], ms: number, isRunning: boolean}} progress */
function showProgress({losses: latest, ms, isRunning}) {
  losses.push(...latest);
  drawCurve(/** @type {HTMLCanvasElement} */ (element('curve')), losses);
  element('toggle').textContent = isRunning ? 'Pause' : 'Go on';
  element('status').textContent = isRunning ? 'Training' : 'Paused';
  if (latest.length === 0) return;
  element('step').textContent = losses.length.toLocaleString('en');
  element('loss').textContent = smoothed(losses)[losses.length - 1].toFixed(3);
  element('speed').textContent = ms.toFixed(1);
}

/** @param {Uint8Array} weights */
function offer(weights) {
  const href = URL.createObjectURL(new Blob([weights]));
  Object.assign(document.createElement('a'), {href, download: 'fashion.safetensors'}).click();
  URL.revokeObjectURL(href);
}

/** @param {string} text */
function showFailure(text) {
  Object.assign(element('status'), {textContent: text, className: 'failed'});
}

worker.addEventListener('error', (event) => showFailure(event.message ?? 'The worker could not start.'));
worker.addEventListener('message', ({data: message}) => {
  if (message.error) showFailure(message.error);
  if (message.gallery) showGallery(message.gallery);
  if (message.losses) showProgress(message);
  if (message.probabilities) showProbabilities(message.probabilities);
  if (message.weights) offer(message.weights);
  if ('accuracy' in message) element('accuracy').textContent = `${(100 * message.accuracy).toFixed(1)}%`;
});

element('toggle').onclick = () => worker.postMessage({toggles: true});
element('download').onclick = () => worker.postMessage({wantsWeights: true});
element('clear').onclick = () => choose(new Uint8Array(side * side));

/** @param {PointerEvent} event */
function drawTo(event) {
  pen.lineTo(event.offsetX * side / pad.clientWidth + 0.01, event.offsetY * side / pad.clientHeight);
  pen.stroke();
  classifyPad();
}

pad.addEventListener('pointerdown', (event) => {
  pad.setPointerCapture(event.pointerId);
  Object.assign(pen, {strokeStyle: '#ccc', lineWidth: 4, lineCap: 'round', lineJoin: 'round'});
  pen.beginPath();
  pen.moveTo(event.offsetX * side / pad.clientWidth, event.offsetY * side / pad.clientHeight);
  drawTo(event);
});
pad.addEventListener('pointermove', (event) => {
  if (pad.hasPointerCapture(event.pointerId)) drawTo(event);
});
paint(pad, new Uint8Array(side * side));
