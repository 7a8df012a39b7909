// Resizing as in quanvex/data/preprocessing.py. A browser's own scaling differs enough to change a model's answer.

const LUMA = [0.299, 0.587, 0.114];
const STRIP_ROWS = 256; // A phone refuses a canvas as large as its photographs.

/** Return for each new pixel the first old one that it covers, and the share of each. */
function areaWeights(oldSize, size) {
  const scale = oldSize / size;
  return Array.from({ length: size }, (_, place) => {
    const [start, end] = [place * scale, (place + 1) * scale];
    const first = Math.floor(start);
    const length = Math.min(Math.ceil(end), oldSize) - first;
    const share = (_, step) => (Math.min(end, first + step + 1) - Math.max(start, first + step)) / scale;
    return { first, weights: Float64Array.from({ length }, share) };
  });
}

/** Keys's cubic kernel with a = -0.5. */
function cubic(offset) {
  const distance = Math.abs(offset);
  if (distance < 1) return (1.5 * distance - 2.5) * distance ** 2 + 1;
  if (distance < 2) return ((-0.5 * distance + 2.5) * distance - 4) * distance + 2;
  return 0;
}

/** Do the same for Pillow's bicubic, whose kernel widens as far as the image shrinks. */
function bicubicWeights(oldSize, size) {
  const scale = oldSize / size;
  const widening = Math.max(scale, 1);
  return Array.from({ length: size }, (_, place) => {
    const centre = (place + 0.5) * scale;
    const first = Math.max(0, Math.floor(centre - 2 * widening + 0.5));
    const length = Math.min(oldSize, Math.floor(centre + 2 * widening + 0.5)) - first;
    const weights = Float64Array.from({ length }, (_, step) => cubic((first + step + 0.5 - centre) / widening));
    const total = weights.reduce((sum, weight) => sum + weight);
    return { first, weights: weights.map((weight) => weight / total) };
  });
}

/** Yield the rows of a region as RGBA bytes, with anything transparent laid on black. */
function* rowsOf(picture, region) {
  const pen = new OffscreenCanvas(region.width, STRIP_ROWS).getContext("2d", { willReadFrequently: true });
  for (let top = 0; top < region.height; top += STRIP_ROWS) {
    const rows = Math.min(STRIP_ROWS, region.height - top);
    pen.fillRect(0, 0, region.width, rows);
    pen.drawImage(picture, region.left, region.top + top, region.width, rows, 0, 0, region.width, rows);
    const { data } = pen.getImageData(0, 0, region.width, rows);
    for (let row = 0; row < rows; row++) yield data.subarray(4 * row * region.width, 4 * (row + 1) * region.width);
  }
}

/** Return a region of a picture as the graph takes it: (channels, size, size) in [0, 1]. */
export function resized(picture, region, { size, channels, resample }) {
  const weightsFor = resample === "area" ? areaWeights : bicubicWeights;
  const [across, down] = [weightsFor(region.width, size), weightsFor(region.height, size)];
  const narrowRows = [];
  let [lowest, highest] = [255, 0];
  for (const row of rowsOf(picture, region)) {
    for (let place = 0; place < row.length; place += 4) {
      lowest = Math.min(lowest, row[place], row[place + 1], row[place + 2]);
      highest = Math.max(highest, row[place], row[place + 1], row[place + 2]);
    }
    narrowRows.push(narrowed(row, across, channels));
  }
  const pixels = new Float32Array(channels * size * size);
  for (let channel = 0; channel < channels; channel++) {
    down.forEach(({ first, weights }, y) => {
      for (let x = 0; x < size; x++) {
        let sum = 0;
        for (let step = 0; step < weights.length; step++) {
          sum += weights[step] * narrowRows[first + step][channel * size + x];
        }
        pixels[(channel * size + y) * size + x] = Math.min(highest, Math.max(lowest, sum)) / 255; // Bicubic overshoots.
      }
    });
  }
  return pixels;
}

/** Resize one row of RGBA bytes to (channels, size). */
function narrowed(row, across, channels) {
  const size = across.length;
  const narrow = new Float32Array(channels * size);
  across.forEach(({ first, weights }, x) => {
    let [red, green, blue] = [0, 0, 0];
    for (let step = 0, place = 4 * first; step < weights.length; step++, place += 4) {
      red += weights[step] * row[place];
      green += weights[step] * row[place + 1];
      blue += weights[step] * row[place + 2];
    }
    if (channels === 1) {
      narrow[x] = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue;
    } else {
      [narrow[x], narrow[size + x], narrow[2 * size + x]] = [red, green, blue];
    }
  });
  return narrow;
}
