// Sorts and filters the table of runs. It moves the rows that the page has, and makes no markup.

/** How many more rows are shown at a time. */
const PAGE = 100;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

const form = find("#filters", HTMLFormElement);
const body = find("#runs tbody", HTMLTableSectionElement);
const more = find("#more", HTMLButtonElement);
const words = find("[name=words]", HTMLInputElement);
const verdict = find("[name=verdict]", HTMLSelectElement);
const reason = find("[name=reason]", HTMLSelectElement);
const choices = [verdict, reason, find("[name=group]", HTMLSelectElement)];
const headings = [...document.querySelectorAll("#runs th")];
const rows = [...body.rows].map((row) => ({ row, text: row.textContent.toLowerCase() }));
let limit = PAGE;

function show() {
  const terms = words.value.toLowerCase().split(/\s+/);
  const matching = rows.filter(
    ({ row, text }) =>
      choices.every(({ name, value }) => value === "" || row.dataset[name] === value) &&
      terms.every((term) => text.includes(term)),
  );
  const shown = matching.slice(0, limit);
  body.replaceChildren(...shown.map(({ row }) => row));
  more.hidden = shown.length === matching.length;
  more.textContent = `Show more (${matching.length - shown.length} left)`;
  find("#count", HTMLOutputElement).value = `${matching.length} of ${rows.length}`;
}

/**
 * Numbers come largest first, and a second click turns the order round. What is not known stays last.
 * @param {number} column
 */
function sort(column) {
  const heading = headings[column];
  const isNumber = heading.classList.contains("number");
  const descends = heading.ariaSort === null ? isNumber : heading.ariaSort === "ascending";
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = descends ? "descending" : "ascending";
  const sign = descends ? -1 : 1;
  const collator = new Intl.Collator(undefined, { numeric: true });
  rows.sort((a, b) => {
    const cells = [a.row.cells[column], b.row.cells[column]];
    if (isNumber) {
      const [x, y] = cells.map((cell) => Number(cell.dataset.value));
      return x < 0 || y < 0 ? y - x : sign * (x - y);
    }
    const [x, y] = cells.map((cell) => (cell.querySelector("summary") ?? cell).textContent);
    return sign * collator.compare(x, y);
  });
  show();
}

/**
 * Opens a run's evidence, whatever the table was showing.
 * @param {string} hash
 */
function reveal(hash) {
  const row = rows.find(({ row }) => `#${row.id}` === hash)?.row;
  if (!row) return;
  if (!row.isConnected) body.prepend(row);
  body.querySelector(".chosen")?.classList.remove("chosen");
  row.classList.add("chosen");
  row.querySelector("details")?.setAttribute("open", "");
  row.scrollIntoView({ block: "center" });
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  limit = PAGE;
  show();
});
more.addEventListener("click", () => {
  limit *= 4;
  show();
});
headings.forEach((heading, column) => {
  heading.addEventListener("click", () => sort(column));
});
document.addEventListener("click", ({ target }) => {
  const link = target instanceof Element ? target.closest("a") : null;
  if (link?.dataset.reason) {
    form.reset();
    verdict.value = link.dataset.verdict ?? "";
    reason.value = link.dataset.reason;
    show();
  } else if (link) {
    reveal(link.hash);
  }
});
addEventListener("hashchange", () => reveal(location.hash));

form.hidden = false;
show();
reveal(location.hash);
