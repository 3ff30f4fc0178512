// Trains and classifies away from the page's thread. With `?ordered` it takes the images in the order of the file, and
// with `?steps=N` it pauses after N steps.
import * as classify from './classifier.mjs';
import * as train from './trainer.mjs';

const batchSize = 32;
const pixels = 28 * 28;
const mostPictures = 100;
const options = new URLSearchParams(location.search);

/**
 * The elements of a gzipped IDX file of bytes.
 * @param {string} name
 */
async function readIdx(name) {
  const response = await fetch(`data/${name}-ubyte.gz`);
  if (!response.ok || !response.body) throw new Error(`${response.url}: ${response.status} ${response.statusText}`);
  // @ts-ignore: older declarations of the DOM lack this class.
  const unzipped = response.body.pipeThrough(new DecompressionStream('gzip'));
  const file = new Uint8Array(await new Response(unzipped).arrayBuffer());
  const axes = file[3];
  return file.subarray(4 + 4 * axes);
}

/** @param {number} count */
function* epochsOf(count) {
  const order = Uint32Array.from({length: count}, (_, i) => i);
  while (true) {
    for (let i = count - 1; i > 0 && !options.has('ordered'); --i) {
      const other = Math.floor(Math.random() * (i + 1));
      [order[i], order[other]] = [order[other], order[i]];
    }
    yield* order;
  }
}

async function start() {
  const [trainer, classifier, images, labels, testImages, testLabels] = await Promise.all([
    train.instantiate(), classify.instantiate(), readIdx('train-images-idx3'), readIdx('train-labels-idx1'),
    readIdx('t10k-images-idx3'), readIdx('t10k-labels-idx1')
  ]);
  const order = epochsOf(labels.length);
  const batch = {images: new Uint8Array(batchSize * pixels), labels: new Uint8Array(batchSize)};
  let stepsLeft = Number(options.get('steps') ?? Infinity);
  let isRunning = true;
  let timer = 0;
  let lastTest = -Infinity;
  let picture = new Uint8Array(pixels);

  /** @param {Uint8Array} data */
  const probabilitiesOf = (data) => classifier.run({data, shape: [data.length / pixels, 1, 28, 28]}).data;

  function testAccuracy() {
    const count = Math.min(1000, testLabels.length);
    let right = 0;
    for (let first = 0; first < count; first += mostPictures) {
      const all = probabilitiesOf(testImages.subarray(first * pixels, Math.min(first + mostPictures, count) * pixels));
      for (let i = 0; 10 * i < all.length; ++i) {
        const own = all.subarray(10 * i, 10 * i + 10);
        if (own.indexOf(Math.max(...own)) === testLabels[first + i]) ++right;
      }
    }
    return right / count;
  }

  function step() {
    for (let i = 0; i < batchSize; ++i) {
      const chosen = /** @type {number} */ (order.next().value);
      batch.images.set(images.subarray(chosen * pixels, (chosen + 1) * pixels), i * pixels);
      batch.labels[i] = labels[chosen];
    }
    return trainer.run(batch.images, batch.labels)[0];
  }

  /** Short enough that messages from the page do not wait for long. */
  function trainBriefly() {
    const begin = performance.now();
    const losses = [];
    for (; stepsLeft > 0 && performance.now() - begin < 80; --stepsLeft) losses.push(step());
    const ms = (performance.now() - begin) / losses.length;
    if (stepsLeft === 0) [isRunning, stepsLeft] = [false, Infinity];
    classifier.load(trainer.save());
    if (!isRunning || begin - lastTest > 1500) {
      lastTest = begin;
      postMessage({accuracy: testAccuracy()});
    }
    postMessage({losses, ms, isRunning, probabilities: probabilitiesOf(picture)});
    if (isRunning) timer = setTimeout(trainBriefly);
  }

  onmessage = ({data: message}) => {
    if (message.picture) postMessage({probabilities: probabilitiesOf(picture = message.picture)});
    if (message.wantsWeights) postMessage({weights: trainer.save()});
    if (message.toggles) {
      isRunning = !isRunning;
      clearTimeout(timer);
      trainBriefly();
    }
  };
  postMessage({gallery: testImages.slice(0, 20 * pixels)});
  trainBriefly();
}

start().catch((error) => postMessage({error: String(error)}));
