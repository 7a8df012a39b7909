// The model runs here, so that the page stays responsive. Each message is a request that replaces the one before it.

import * as ort from "./runtime/ort.wasm.min.mjs";
import { resized } from "./resize.js";

const MAP_MILLISECONDS = 10000; // A heat map has as many squares as the model can try in about this time,
const MAP_SIDES = [4, 8]; // within these numbers along a side.

ort.env.wasm.numThreads = 1;
const opening = open();
let latestRequest = 0;

async function open() {
  const about = await (await fetch("about.json")).json();
  return { about, session: await ort.InferenceSession.create("model.onnx") };
}

opening.then(
  ({ about }) => postMessage({ kind: "ready", about }),
  (error) => postMessage({ kind: "failed", reason: String(error.message ?? error) }),
);

onmessage = async ({ data: { request, picture, region } }) => {
  latestRequest = request;
  if (!picture) return;
  try {
    await answer(request, picture, region);
  } catch (error) {
    postMessage({ kind: "failed", request, reason: String(error.message ?? error) });
  } finally {
    picture.close();
  }
};

async function answer(request, picture, region) {
  const { about } = await opening;
  const start = performance.now();
  const images = about.preprocessing.map((how) => resized(picture, region, how));
  const resizedAt = performance.now();
  const { status, probabilities } = await run(images);
  const milliseconds = { resize: resizedAt - start, model: performance.now() - resizedAt };
  if (status !== "ok") {
    postMessage({ kind: "refused", request, status });
    return;
  }
  const label = decided(probabilities, about);
  postMessage({ kind: "answered", request, label, probabilities, milliseconds });

  // A square's heat is how far the answer's log-odds fall when that square is covered.
  const affordable = Math.floor(Math.sqrt(MAP_MILLISECONDS / milliseconds.model));
  const side = Math.min(MAP_SIDES[1], Math.max(MAP_SIDES[0], affordable));
  const heat = [];
  for (let square = 0; square < side * side; square++) {
    await new Promise((resume) => setTimeout(resume)); // A newer request can arrive here.
    if (request !== latestRequest) return;
    const hidden = images.map((pixels, branch) => covered(pixels, about.preprocessing[branch].size, square, side));
    heat.push(logOdds(probabilities, label) - logOdds((await run(hidden)).probabilities, label));
    postMessage({ kind: "mapping", request, share: heat.length / side ** 2 });
  }
  postMessage({ kind: "mapped", request, side, heat });
}

async function run(images) {
  const { about, session } = await opening;
  const feeds = about.preprocessing.map(({ input, channels, size }, branch) => [
    input,
    new ort.Tensor("float32", images[branch], [1, channels, size, size]),
  ]);
  const outputs = await session.run(Object.fromEntries(feeds));
  const status = outputs.status ? about.statuses[Number(outputs.status.data[0])] : "ok";
  return { status, probabilities: Array.from(outputs.probabilities.data) };
}

/** Return the class by the model's own rule, which need not be the most probable one. */
function decided(probabilities, { classes, positive, threshold, prevalence }) {
  const support = probabilities.map((probability, label) => probability / (prevalence ? prevalence[label] : 1));
  if (threshold !== null) {
    const label = classes.indexOf(positive);
    if (probabilities[label] >= threshold) return label;
    support[label] = -1;
  }
  return support.indexOf(Math.max(...support));
}

function logOdds(probabilities, label) {
  const others = probabilities.reduce((sum, probability, other) => (other === label ? sum : sum + probability), 0);
  return Math.log(probabilities[label] + 1e-30) - Math.log(others + 1e-30);
}

/** Return a copy in which one of side x side squares has each channel's mean over the image. */
function covered(pixels, size, square, side) {
  const copy = pixels.slice();
  const edge = (place) => Math.round((place * size) / side);
  const [row, column] = [Math.floor(square / side), square % side];
  for (let plane = 0; plane < pixels.length; plane += size * size) {
    const mean = pixels.subarray(plane, plane + size * size).reduce((sum, value) => sum + value) / size ** 2;
    for (let y = edge(row); y < edge(row + 1); y++) {
      copy.fill(mean, plane + y * size + edge(column), plane + y * size + edge(column + 1));
    }
  }
  return copy;
}
