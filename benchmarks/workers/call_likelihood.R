suppressMessages({
  library(glmmTMB)
  library(ordinal)
  library(nlme)
})
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
d <- read.csv(job$data, stringsAsFactors = TRUE)
spent <- 0
for (run in 1:5) {
  seconds <- system.time(fit <- suppressWarnings(eval(parse(text = job$call))))[["elapsed"]]
  cat(jsonlite::toJSON(list(seconds = seconds, loglik = as.numeric(logLik(fit))), auto_unbox = TRUE, na = "null"), "\n")
  spent <- spent + seconds
  if (spent > 1.5) break
}
