document.addEventListener("change", ({ target }) => {
  for (const plots of document.querySelectorAll("[data-scale]")) {
    plots.hidden = plots.dataset.scale !== target.value;
  }
});
