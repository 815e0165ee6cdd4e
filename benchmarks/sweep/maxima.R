# The highest maximum that lme4 or glmmTMB reaches from several starts, for each case in a folder.
suppressMessages({library(lme4); library(glmmTMB); library(jsonlite)})

families <- list(
  bernoulli = binomial(), poisson = poisson(), negative_binomial = nbinom2(),
  gamma = Gamma("log"), beta = beta_family(), student_t = t_family()
)

# A start is the group sds, in units of the rows' own scatter.
fit_from <- function(case, data, size) {
  setTimeLimit(cpu = 3)  # a far start can wander for minutes
  on.exit(setTimeLimit())
  formula <- as.formula(case$formula)
  if (case$family %in% c("normal", "lognormal")) {
    if (case$family == "lognormal") data$y <- log(data$y)
    if (is.null(findbars(formula))) return(lm(formula, data))
    theta <- lFormula(formula, data)$reTrms$theta
    return(lmer(formula, data, REML = FALSE, start = size * theta))
  }
  bars <- findbars(formula)
  theta <- unlist(lapply(bars, function(bar) if (identical(bar[[2]], 1)) 1 else c(1, 1, 0)))
  start <- if (length(bars)) list(theta = theta * log(size))
  glmmTMB(formula, data, family = families[[case$family]], start = start)
}

best <- function(case, data) {
  # Standard columns help the optimisers, and change no maximum.
  xs <- grep("^x", names(data), value = TRUE)
  units <- sapply(data[xs], sd)
  data[xs] <- scale(data[xs])
  unit <- if (case$family %in% c("normal", "student_t")) sd(data$y) else 1
  if (case$family == "student_t") data$y <- data$y - mean(data$y)
  data$y <- data$y / unit
  sizes <- if (grepl("|", case$formula, fixed = TRUE)) c(0.1, 1, 30) else 1
  fits <- lapply(sizes, function(size) try(fit_from(case, data, size), silent = TRUE))
  heights <- sapply(fits, function(fit) tryCatch(as.numeric(logLik(fit)), error = function(e) NA))
  if (all(is.na(heights))) return(NULL)
  table <- coef(summary(fits[[which.max(heights)]]))
  if (is.list(table)) table <- table$cond
  table <- table[intersect(xs, rownames(table)), 1:2, drop = FALSE]
  table <- table * unit / units[rownames(table)]
  list(names = I(rownames(table)), estimates = I(table[, 1]), errors = I(table[, 2]))
}

for (path in commandArgs(TRUE)) {
  case <- fromJSON(path)
  data <- as.data.frame(case$table, stringsAsFactors = TRUE)
  found <- tryCatch(suppressWarnings(suppressMessages(best(case, data))), error = function(e) NULL)
  write_json(found, sub("case$", "maximum", path), digits = NA, na = "null")
}
