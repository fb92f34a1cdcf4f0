/* A release that adds functions lists these by name, and gives the new ones a version of their own. */
BLOCKYARD_0.2 {
  global: blockyard_*;
  local: *;
};
