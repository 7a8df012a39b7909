// The three steps of the page: get a picture, crop it, and read the answer. Text from the model is only ever set as text.

const SHOWN_SIDE = 720;
const MOST_PIXELS = 80_000_000;
const SLIDERS = ["width", "height", "across", "down"];
const REASONS = {
  blank: "The picture is blank. Check the light and the lens, and try again.",
  "unlike the training images":
    "The picture is unlike those that the model learned from, so any answer would be a guess. Check the subject, the crop, the light and the focus.",
};

const element = (id) => document.getElementById(id);
const percent = (share) => (share > 0.999 ? "over 99.9%" : share < 0.001 ? "under 0.1%" : `${(100 * share).toFixed(1)}%`);
const worker = new Worker("worker.js", { type: "module" });
let about, picture, smallPicture, analysedRegion;
let request = 0;

function show(step) {
  for (const section of ["start", "crop", "result"]) element(section).hidden = section !== step;
  for (const button of document.querySelectorAll("[data-step]")) {
    button.hidden = !button.dataset.step.split(" ").includes(step);
  }
  element("analyse").setAttribute("aria-disabled", false);
  element("problem").textContent = "";
  if (about) element("progress").textContent = "";
  element(step).querySelector("h2").focus();
  scrollTo(0, 0);
}

function goBackTo(step) {
  worker.postMessage({ request: ++request }); // This stops any heat map.
  show(step);
}

function complain(problem) {
  element("problem").textContent = problem;
  element("progress").textContent = "";
  element("analyse").setAttribute("aria-disabled", false);
  scrollTo(0, 0);
}

async function openPicture(input) {
  const [file] = input.files;
  if (!file) return;
  try {
    // Quanvex turns a picture as its EXIF data says, and ignores its colour profile.
    const opened = await createImageBitmap(file, { imageOrientation: "from-image", colorSpaceConversion: "none" });
    picture?.close();
    picture = opened;
  } catch {
    complain(`${file.name} is no picture that this browser can read. Choose a JPEG, PNG or WebP file.`);
    return;
  } finally {
    input.value = ""; // The same file may be chosen again.
  }
  if (picture.width * picture.height > MOST_PIXELS) {
    complain(`${file.name} has over 80 million pixels. Choose a smaller picture.`);
    return;
  }
  smallPicture = new OffscreenCanvas(1, 1);
  draw(smallPicture, { left: 0, top: 0, width: picture.width, height: picture.height });
  for (const name of SLIDERS) element(name).value = element(name).defaultValue;
  show("crop");
  drawFrame();
}

/** Return the cropped part, in the picture's own pixels. */
function region() {
  const [width, height, across, down] = SLIDERS.map((name) => element(name).value / 100);
  const size = { width: Math.ceil(width * picture.width), height: Math.ceil(height * picture.height) };
  const left = Math.round(across * (picture.width - size.width));
  return { left, top: Math.round(down * (picture.height - size.height)), ...size };
}

function draw(canvas, { left, top, width, height }) {
  const scale = SHOWN_SIDE / Math.max(width, height);
  [canvas.width, canvas.height] = [Math.ceil(width * scale), Math.ceil(height * scale)];
  const pen = canvas.getContext("2d");
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.drawImage(picture, left, top, width, height, 0, 0, canvas.width, canvas.height);
}

function drawFrame() {
  const canvas = Object.assign(element("preview"), { width: smallPicture.width, height: smallPicture.height });
  const pen = canvas.getContext("2d");
  const { left, top, width, height } = region();
  const frame = [left, top, width, height].map((pixels) => (pixels * canvas.width) / picture.width);
  pen.drawImage(smallPicture, 0, 0);
  pen.rect(0, 0, canvas.width, canvas.height);
  pen.rect(...frame);
  Object.assign(pen, { fillStyle: "rgb(0 0 0 / 60%)", strokeStyle: "#f0e442", lineWidth: 6 });
  pen.fill("evenodd");
  pen.strokeRect(...frame);
}

/** Centre the frame under a finger or a pressed pointer. */
function dragFrame(event) {
  if (!event.buttons) return;
  const box = element("preview").getBoundingClientRect();
  const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  [["width", "across"], ["height", "down"]].forEach(([sizeName, placeName], axis) => {
    const size = element(sizeName).value / 100;
    if (size < 1) element(placeName).value = (100 * (shares[axis] - size / 2)) / (1 - size);
  });
  drawFrame();
}

async function analyse() {
  if (element("analyse").getAttribute("aria-disabled") === "true") return;
  element("analyse").setAttribute("aria-disabled", true);
  element("progress").textContent = "Analysing…";
  analysedRegion = region();
  const message = { request: ++request, region: analysedRegion, picture: await createImageBitmap(picture) };
  worker.postMessage(message, [message.picture]);
}

function showResult(answer, reason, rows) {
  element("answer").textContent = answer;
  element("reason").textContent = reason;
  element("map-words").textContent = "";
  element("probabilities").hidden = !rows.length;
  element("probabilities").tBodies[0].replaceChildren(...rows);
  draw(element("map"), analysedRegion);
  show("result");
}

function probabilityRow(probability, label) {
  const row = document.createElement("tr");
  row.append(Object.assign(document.createElement("th"), { scope: "row", textContent: about.classes[label] }));
  Object.assign(row.insertCell(), { textContent: percent(probability) }).dataset.value = probability;
  return row;
}

function drawHeat(side, heat) {
  const hottest = Math.max(...heat);
  if (hottest <= 0) return "Covering any one part does not weaken the answer, so there is no heat map.";
  const squares = new OffscreenCanvas(side, side);
  const colours = heat.flatMap((value) => [255, 120, 0, (190 * Math.max(value, 0)) / hottest]);
  squares.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(colours), side), 0, 0);
  const map = element("map");
  map.getContext("2d").drawImage(squares, 0, 0, map.width, map.height);
  const [row, column] = [Math.floor(heat.indexOf(hottest) / side), heat.indexOf(hottest) % side];
  const third = (place) => Math.floor((3 * (place + 0.5)) / side);
  const where = `${["upper", "middle", "lower"][third(row)]} ${["left", "centre", "right"][third(column)]}`;
  return `Orange marks what the answer rests on, most of all at the ${where}. It is a hint, and no outline of a lesion.`;
}

const handlers = {
  ready(message) {
    about = message.about;
    if (!request) element("progress").textContent = "The model is ready.";
  },
  failed: ({ reason }) => complain(`The model cannot run: ${reason}. Reload the page while you have a network.`),
  refused: ({ status }) => showResult("No answer", REASONS[status], []),
  answered({ label, probabilities, milliseconds }) {
    let reason = `Its probability is ${percent(probabilities[label])}.`;
    if (probabilities[label] < Math.max(...probabilities)) {
      reason += " Another class is more probable, but the model's rule keeps it from overlooking this one.";
    }
    showResult(`Answer: ${about.classes[label]}`, reason, probabilities.map(probabilityRow));
    Object.assign(element("result").dataset, milliseconds);
  },
  mapping({ share }) {
    element("map-words").textContent = `Drawing the heat map: ${Math.round(100 * share)}%`;
  },
  mapped({ side, heat }) {
    element("map-words").textContent = drawHeat(side, heat);
    element("progress").textContent = "The heat map is ready.";
  },
};

worker.onmessage = ({ data }) => {
  if ((data.request ?? request) === request) handlers[data.kind](data);
};
worker.onerror = () => handlers.failed({ reason: "its files did not load" });

element("take").onclick = () => element("camera").click();
element("choose").onclick = () => element("files").click();
element("analyse").onclick = analyse;
element("back").onclick = () => goBackTo("crop");
element("restart").onclick = () => goBackTo("start");
element("preview").onpointerdown = element("preview").onpointermove = dragFrame;
for (const name of ["camera", "files"]) element(name).onchange = ({ target }) => openPicture(target);
for (const name of SLIDERS) element(name).oninput = drawFrame;

async function keepForOffline() {
  await navigator.serviceWorker.register("offline.js");
  await navigator.serviceWorker.ready;
  return "This page now works without a network. Your browser's menu can install it.";
}

element("offline").textContent = await keepForOffline().catch(
  () => "This page cannot be kept for use without a network. That needs an https address.",
);
