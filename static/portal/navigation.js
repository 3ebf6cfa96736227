// The sidebar, and the account's menu.

const nav = document.getElementById("sections");
const unfold = document.querySelector(".sidebar .unfold");
const account = document.querySelector(".account");

// On a short screen, groups fold from the last one up until all fit. The page's own stays open.
for (const group of [...nav.querySelectorAll("details")].reverse()) {
  if (nav.scrollHeight > nav.clientHeight && !group.querySelector("[aria-current]")) group.open = false;
}

// The menu lies over other links, so it closes before one of them could have the focus unseen.
for (const name of ["click", "focusin"]) {
  document.addEventListener(name, (event) => account.contains(event.target) || (account.open = false));
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  if (account.open) {
    account.open = false;
    account.querySelector("summary").focus();
  } else if (unfold.ariaExpanded === "true") {
    unfold.setAttribute("aria-expanded", false);
    unfold.focus();
  }
});
