// Sorts, filters and pages the table of rules. Without this script the table is whole, with the worst rules first.
(() => {
  const table = document.getElementById("ledger");
  if (!table) return;
  const [controls, search, filter, count, more] = ["controls", "search", "filter", "count", "more"].map((id) =>
    document.getElementById(id));
  const PAGE = 25, body = table.tBodies[0], heads = [...table.tHead.rows[0].cells];
  const rules = [...body.rows].map((row) => ({
    row,
    text: row.querySelector(".rule").textContent.toLowerCase(),
    flags: ["", ...row.dataset.flags.split(" ")],
  }));
  let limit = PAGE;

  function show(pinned) {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rules.filter((rule) =>
      rule.flags.includes(filter.value) && words.every((word) => rule.text.includes(word)));
    const rows = found.slice(0, limit).map((rule) => rule.row);
    count.value = `${rows.length.toLocaleString("en")} of ${found.length.toLocaleString("en")} shown`;
    more.hidden = found.length <= limit;
    body.replaceChildren(...(pinned && !rows.includes(pinned) ? [pinned] : []), ...rows);
  }

  // A link may name a rule that is not on show.
  function follow(hash) {
    const linked = rules.find((rule) => `#${rule.row.id}` === hash)?.row;
    show(linked);
    linked?.querySelector("details")?.setAttribute("open", "");
    return linked;
  }

  heads.forEach((head, column) => {
    const button = document.createElement("button");
    button.append(...head.childNodes);
    head.append(button);
    button.addEventListener("click", () => {
      const order = head.getAttribute("aria-sort"), rising = order ? order === "descending" : column < 2;
      const collator = new Intl.Collator("en", { numeric: true });
      const key = ({ row }) => Number(row.cells[column].dataset.value ?? row.cells[column].textContent);
      const compare = column === 1 ? (a, b) => collator.compare(a.text, b.text) : (a, b) => key(a) - key(b) || 0;
      rules.sort((a, b) => (rising ? compare(a, b) : compare(b, a)));
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", rising ? "ascending" : "descending");
      show();
    });
  });
  controls.addEventListener("input", () => { limit = PAGE; show(); });
  controls.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => { limit *= 4; show(); });
  document.addEventListener("click", (event) => {
    const hash = event.target.closest("a")?.getAttribute("href");
    if (hash?.startsWith("#rule-")) follow(hash);
  });
  controls.hidden = rules.length < 2;
  follow(location.hash)?.scrollIntoView();
})();
