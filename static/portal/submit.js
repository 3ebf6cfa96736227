// The submit form.

const form = document.getElementById("submit");

if (form) {
  const { gpus, project, source } = form.elements;
  const check = document.getElementById("check");
  const invitation = check.firstElementChild;
  let gpusUntouched = gpus.value === "1" && source.value === "command";

  form.addEventListener("input", (event) => {
    check.replaceChildren(invitation); // an answer about an earlier request would mislead
    if (event.target === gpus) gpusUntouched = false;
    // The one GPU that suits a command would silently override a script's header.
    if (event.target.name === "source" && gpusUntouched) gpus.value = source.value === "command" ? "1" : "";
  });

  // Volumes and reservations belong to projects. A disabled one isn't sent.
  function offerTheProjectsOwn() {
    for (const choice of form.querySelectorAll("[data-projects]")) {
      const control = choice.querySelector("input") ?? choice;
      choice.hidden = control.disabled = !choice.dataset.projects.split(" ").includes(project.value);
      if (choice.hidden && control.selected) control.selected = false;
    }
  }
  project.addEventListener("change", offerTheProjectsOwn);
  offerTheProjectsOwn();
}
