// Switches all slices of the page between their views. A tap on a slice goes to the next view.
const switches = [...document.querySelectorAll("#views input")];
function showView(chosen) {
  chosen.checked = true;
  document.body.dataset.view = chosen.value;
}
function chooseView(chosen) {
  showView(chosen);
  remember("slices", chosen.value);
}
switches.forEach(one => one.addEventListener("change", () => chooseView(one)));
document.addEventListener("click", ({target}) => {
  if (!target.closest(".tiles")) return;
  chooseView(switches[(switches.findIndex(one => one.checked) + 1) % switches.length]);
});
showView(switches.find(one => one.value === view.get("slices")) ?? switches.find(one => one.defaultChecked));
