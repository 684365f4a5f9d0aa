const KEPT = "perdure-theme";
const { style } = document.documentElement;

style.colorScheme = localStorage.getItem(KEPT) ?? "";

/** The person's choice, or else the system's. */
export const theme = () => style.colorScheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function switchTheme() {
  style.colorScheme = theme() === "dark" ? "light" : "dark";
  localStorage.setItem(KEPT, style.colorScheme);
}
