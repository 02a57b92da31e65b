suppressMessages(library(lme4))
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
data <- read.csv(job$data, stringsAsFactors = TRUE)
formula <- as.formula(job$formula)
spent <- 0
for (run in 1:8) {
  seconds <- system.time(fit <- if (job$family == "gaussian") {
    lmer(formula, data, REML = job$reml)
  } else {
    family <- if (job$family == "poisson") poisson() else binomial(if (is.null(job$link)) "logit" else job$link)
    glmer(formula, data, family, nAGQ = job$nagq)
  })[["elapsed"]]
  cat(jsonlite::toJSON(list(seconds = seconds), auto_unbox = TRUE), "\n")
  spent <- spent + seconds
  if (spent > 1) break
}
