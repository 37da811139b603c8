// Filters a page's items. The first are in the page as elements, and the rest as compressed HTML.
"use strict";
const kItemsAtOnce = 100;
const [list, form, status, more] = ["items", "filter", "status", "more"].map((id) => document.getElementById(id));
const firstItems = Array.from(list.children, (article) => article.outerHTML);

async function* allItems() {
  yield firstItems;
  for (const block of document.querySelectorAll("script[type='application/zlib']")) {
    const packed = (await fetch(block.textContent)).body;
    const html = await new Response(packed.pipeThrough(new DecompressionStream("deflate"))).text();
    yield html.split("\x1e").slice(0, -1);
  }
}

const kEntities = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&nbsp;": "\xa0" };
const textOf = (html) => html.replace(/<dt>.*?<\/dt>|<[^>]*>/g, " ").replace(/&[#\w]+;/g, (it) => kEntities[it]);

async function* matchingItems() {
  const tags = Array.from(form.querySelectorAll("select"), (select) => select.value).filter(Boolean);
  const id = form.elements.wanted.value.trim();
  const words = form.elements.words.value.toLowerCase();
  const matches = (html) =>
    tags.every((tag) => html.match(/data-tags="([^"]*)"/)[1].includes(` ${tag} `)) &&
    (!id || textOf(html.match(/<dd class="id">([^<]*)/)[1]).trim() === id) &&
    (!words || textOf(html).toLowerCase().includes(words));
  for await (const block of allItems()) yield block.filter(matches);
}

let search = null;

async function showMore(mine) {
  more.hidden = true;
  status.textContent = "Searching…";
  // One item beyond those shown tells whether there are more.
  while (mine.found.length <= kItemsAtOnce) {
    const { done, value } = await mine.blocks.next();
    if (search !== mine) return;
    if (done) break;
    mine.found.push(...value);
  }
  list.insertAdjacentHTML("beforeend", mine.found.splice(0, kItemsAtOnce).join(""));
  for (const image of list.querySelectorAll("img[data-file]:not([src])")) {
    image.src = image.dataset.file.split("/").map(encodeURIComponent).join("/");
  }
  const count = list.childElementCount;
  more.hidden = mine.found.length === 0;
  status.textContent = more.hidden ? `${count} ${count === 1 ? "item" : "items"}` : `The first ${count} items`;
}

function restart() {
  search = { blocks: matchingItems(), found: [] };
  list.replaceChildren();
  showMore(search);
}

list.before(form);
form.hidden = false;
form.addEventListener("input", restart);
form.addEventListener("change", (event) => event.target.matches("select") && restart());
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => showMore(search));
restart();
