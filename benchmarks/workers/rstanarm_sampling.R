suppressMessages(library(rstanarm))
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
data <- read.csv(job$data, stringsAsFactors = TRUE)
family <- if (job$family == "bernoulli") "binomial" else job$family
for (seed in job$seeds) {
  seconds <- system.time(
    fit <- stan_glmer(as.formula(job$formula), data, family, chains = 4, cores = 2, seed = seed, refresh = 0)
  )[["elapsed"]]
  since_start <- proc.time()[["elapsed"]]
  draws <- as.array(fit)
  is_main <- !startsWith(dimnames(draws)[[3]], "b[")
  cat(jsonlite::toJSON(auto_unbox = TRUE, list(
    seconds = seconds,
    since_start = since_start,
    ess = min(apply(draws, 3, rstan::ess_bulk)),
    rhat = max(apply(draws[, , is_main], 3, rstan::Rhat)),
    divergences = rstan::get_num_divergent(fit$stanfit)
  )), "\n")
  flush(stdout())
}
