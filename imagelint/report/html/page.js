"use strict";
const filters = document.getElementById("filters");
if (filters) {
  const [rule, search, expand, shown] = ["rule", "search", "expand", "shown"].map((id) => document.getElementById(id));
  const findings = [...document.querySelectorAll(".finding")];
  const texts = findings.map((finding) => finding.textContent.toLowerCase());

  const apply = () => {
    const severities = [...filters.querySelectorAll("input:checked")].map((box) => box.value);
    const words = search.value.toLowerCase().split(/\s+/);
    findings.forEach((finding, index) => {
      finding.hidden = !(
        severities.includes(finding.dataset.severity) &&
        ["", finding.dataset.rule].includes(rule.value) &&
        words.every((word) => texts[index].includes(word))
      );
    });
    shown.textContent = `${findings.filter((finding) => !finding.hidden).length} of ${findings.length} shown`;
  };

  expand.addEventListener("click", () => {
    const open = expand.textContent === "Expand all";
    findings.forEach((finding) => (finding.open = open));
    expand.textContent = open ? "Collapse all" : "Expand all";
  });
  filters.addEventListener("input", apply);
  filters.addEventListener("change", apply);
  filters.hidden = false;
  apply();
}
