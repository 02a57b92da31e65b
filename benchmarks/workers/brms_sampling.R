suppressMessages(library(brms))
makevars <- tempfile()
writeLines("CPPFLAGS += -DTBB_INTERFACE_NEW", makevars)
Sys.setenv(R_MAKEVARS_USER = makevars)
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
d <- read.csv(job$data, stringsAsFactors = TRUE)
priors <- if (!is.null(job$priors)) eval(parse(text = job$priors))
compiled <- brm(eval(parse(text = job$call)), d, prior = priors, chains = 0, silent = 2)
iterations <- 1000 + if (is.null(job$draws)) 1000 else job$draws
for (seed in job$seeds) {
  seconds <- system.time(
    fit <- update(compiled, chains = 4, cores = 2, warmup = 1000, iter = iterations, seed = seed, refresh = 0, recompile = FALSE)
  )[["elapsed"]]
  table <- posterior::summarise_draws(posterior::as_draws(fit), "mean", "sd", "mcse_mean", "mcse_sd", "rhat", "ess_bulk")
  table <- as.data.frame(table[!table$variable %in% c("lp__", "lprior", "disc"), ])
  main <- table[!grepl("^(r_|Intercept|err|zerr)", table$variable), ]
  record <- list(seconds = seconds, ess = min(table$ess_bulk, na.rm = TRUE), rhat = max(main$rhat, na.rm = TRUE), summary = main)
  cat(jsonlite::toJSON(record, auto_unbox = TRUE, digits = 6), "\n")
}
