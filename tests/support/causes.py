"""Calls whose causes have known topics, for tests of the insights."""

from tests.support.event_builder import EventBuilder

LANGUAGES = ("en", "es", "pt", "de", "fr")
# Four wordings of each topic in each of `LANGUAGES`.
TOPICS = {
    "charge": {
        "en": "You charged my card twice. | I was charged twice this month. | "
        "There is a duplicate charge on my statement. | Why did you charge me double?",
        "es": "Me cobraron dos veces. | Me han cobrado dos veces este mes. | "
        "Hay un cobro duplicado en mi tarjeta. | ¿Por qué me cobran el doble?",
        "pt": "Fui cobrado duas vezes. | Cobraram duas vezes este mês. | "
        "Tem uma cobrança duplicada no meu cartão. | Por que cobraram o dobro?",
        "de": "Sie haben den Betrag zweimal abgebucht. | Mir wurde diesen Monat doppelt abgebucht. | "
        "Auf meiner Karte ist eine doppelte Abbuchung. | Warum buchen Sie doppelt ab?",
        "fr": "Vous avez débité ma carte deux fois. | J'ai été débité deux fois ce mois-ci. | "
        "Il y a un double débit sur ma carte. | Pourquoi ce prélèvement en double ?",
    },
    "parcel": {
        "en": "My package never arrived. | The parcel has not been delivered. | "
        "I still haven't received my package. | The courier lost my parcel.",
        "es": "Mi paquete nunca llegó. | No han entregado el paquete. | "
        "Todavía no he recibido el paquete. | El repartidor perdió mi paquete.",
        "pt": "Meu pacote nunca chegou. | A encomenda não foi entregue. | "
        "Ainda não recebi a minha encomenda. | O correio perdeu o meu pacote.",
        "de": "Mein Paket ist nie angekommen. | Die Sendung wurde nicht zugestellt. | "
        "Ich habe das Paket immer noch nicht erhalten. | Der Bote hat mein Paket verloren.",
        "fr": "Mon colis n'est jamais arrivé. | Le paquet n'a pas été livré. | "
        "Je n'ai toujours pas reçu mon colis. | Le livreur a perdu mon colis.",
    },
    "password": {
        "en": "I can't log in with my password. | The app keeps rejecting my password. | "
        "The password reset link does not work. | My login is locked.",
        "es": "No puedo iniciar sesión con mi contraseña. | La aplicación rechaza mi contraseña. | "
        "El enlace para cambiar la contraseña no funciona. | Mi usuario está bloqueado.",
        "pt": "Não consigo fazer login com a senha. | O aplicativo rejeita a minha senha. | "
        "O link para redefinir a senha não funciona. | Meu login está bloqueado.",
        "de": "Ich kann mich mit dem Passwort nicht einloggen. | Die App lehnt mein Passwort ab. | "
        "Der Link zum Zurücksetzen des Passworts geht nicht. | Mein Login ist gesperrt.",
        "fr": "Je ne peux pas me connecter avec mon mot de passe. | L'application refuse mon mot de passe. | "
        "Le lien pour réinitialiser le mot de passe ne marche pas. | Mon identifiant est bloqué.",
    },
}
RECOVERY_REPLY = "I have refunded the full amount."


def list_wordings(topic, language="en"):
    return TOPICS[topic][language].split(" | ")


def build_call(name, cause, outcome="upset", tags=None):
    """Return an ended call. Turn 1 is `cause`, which upsets the customer unless `outcome` is "calm"."""
    call = EventBuilder(name, tags=tags).add_turn(cause, "neutral").add_agent_turn("Let me see.")
    if outcome != "calm":
        call.add_turn("This is ridiculous!", "anger", causes=[3, 1])
    if outcome == "recovered":
        call.add_agent_turn(RECOVERY_REPLY).add_turn("Oh, thank you!", "joy", causes=[4])
    return call.add_summary()


def build_calls(topic, count, *, prefix="", language="en", **settings):
    """Return `count` calls that cycle through the wordings of `topic`."""
    wordings = list_wordings(topic, language)
    return [
        build_call(f"{prefix}{topic}-{index}", wordings[index % len(wordings)], **settings)
        for index in range(count)
    ]
