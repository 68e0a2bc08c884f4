const filters = document.getElementById("filters");

function filter() {
  const words = document.getElementById("search").value.toLowerCase().split(/\s+/);
  const verdicts = [...filters.querySelectorAll(":checked")].map((box) => box.value);
  const kernels = [...document.querySelectorAll(".kernel")];
  for (const kernel of kernels) {
    const text = kernel.dataset.search.toLowerCase();
    kernel.hidden = !kernel.dataset.verdict.split(" ").some((each) => verdicts.includes(each)) ||
      !words.every((word) => text.includes(word));
  }
  document.getElementById("nothing").hidden = !kernels.length || kernels.some((kernel) => !kernel.hidden);
}

filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
filter();
