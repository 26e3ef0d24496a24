// Each search box hides the rows of its section's tables whose first cell does not match.
for (const box of document.querySelectorAll("input[type=search]")) {
  box.hidden = false;
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    const section = box.closest("section");
    for (const row of section.querySelectorAll("tbody tr")) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    }
    if (wanted) {
      for (const details of section.querySelectorAll("details")) details.open = true;
    }
  });
}
