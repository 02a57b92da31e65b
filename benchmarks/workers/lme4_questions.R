suppressMessages({
  library(lmerTest)
  library(emmeans)
  library(pbkrtest)
})
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
d <- read.csv(job$data, stringsAsFactors = TRUE)
is_gaussian <- job$family == "gaussian"
formula <- as.formula(job$formula)
fit <- if (is_gaussian) lmer(formula, d) else lme4::glmer(formula, d, binomial)
plain <- if (is_gaussian) as(fit, "lmerMod") else fit
cores <- list(parallel = "multicore", ncpus = job$cores)
emm_options(lmerTest.limit = Inf)
contrasts <- function() summary(pairs(emmeans(fit, job$factor, lmer.df = "satterthwaite")))
steps <- list(
  anova = function() list(if (is_gaussian) anova(fit) else joint_tests(fit), contrasts()),
  kenward_roger = function() list(anova(fit, ddf = "Kenward-Roger"), contrasts()),
  profile = function() do.call(confint, c(list(plain, method = "profile"), cores)),
  bootstrap = function() do.call(confint, c(list(plain, method = "boot", nsim = job$runs), cores))
)
for (step in job$steps) {
  seconds <- system.time(suppressWarnings(suppressMessages(steps[[step]]())))[["elapsed"]]
  cat(jsonlite::toJSON(list(step = step, seconds = seconds), auto_unbox = TRUE), "\n")
}
